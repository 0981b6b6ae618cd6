"""Servers' outputs under the judge, from ids and from text. `builtin` plays the server's model."""

import random
from pathlib import Path

import pytest

from abreast.checks.judges import Judges
from abreast.checks.served import judge_served
from abreast.engine.sequence import SamplingParams
from abreast.model.tokenizer import Tokenizer
from abreast.plan.plan import make_plan
from abreast.plan.scenarios import read_suite
from abreast.results.records import Launch, Output, Trial
from abreast.targets.launcher import Launcher
from abreast.worker.http.prompts import salted
from engines import generate, make_engine

pytestmark = pytest.mark.engine
SIZES = {"workload.num_prompts": 3, "workload.input_len": 12, "workload.output_len": 8}


def test_ids_and_text_are_judged_and_what_cannot_be_says_why(monkeypatch):
    plan = make_plan(read_suite("serving", SIZES | {"targets": ["builtin"]}, compare=True))
    case, stored = plan.cases[0], plan.new_result("run", "").cases[0]
    tokenizer, engine = Tokenizer(case.checkpoint), make_engine(case.checkpoint.folder)
    prompts = salted([request.prompt for request in case.workload.requests], 7)
    chats = [tokenizer.encode_chat([("user", tokenizer.decode(p))], template=True) for p in prompts]

    def right(prompts):
        requests = [(prompt, SamplingParams(8, ignore_eos=True)) for prompt in prompts]
        return [seq.tokens[-8:] for [seq] in generate(engine, requests)]

    def trial(outputs, as_text, prompt_tokens):
        outputs = [
            Output(token_ids=[] if as_text else ids, times_us=[1] * 8, text=tokenizer.decode(ids))
            for ids in outputs
        ]
        facts = {"case": case.name, "target": "", "launch": 0, "round": 0, "duration_s": 1}
        counters = {"prompt_tokens": prompt_tokens}
        return Trial(**facts, metrics={}, counters=counters, outputs=outputs, salt=7)

    def judged(old, new, as_text=False, features=(), prompt_tokens=36):
        launch = Launch.model_construct(features=features, device="server", settings={})
        judge = judges.of(case, plan.targets[0], launch)
        trials = (trial(outputs, as_text, prompt_tokens) for outputs in (old, new))
        return judge_served(judge, stored, launch, *trials).outcome

    good, of_chats = right(prompts), right(chats)
    [zebra] = tokenizer.encode(" zebra")[:1]
    bad, bad_chats = ([[zebra, *ids[1:]] for ids in each] for each in (good, of_chats))
    noise = [random.Random(0).choices(range(1000, 2000), k=8)] * 3
    templated = {
        "as_text": True,
        "features": ["retokenizes"],
        "prompt_tokens": sum(map(len, chats)),
    }
    with Launcher(Path("logs")) as launcher:
        judges = Judges(launcher)
        assert judged(good, bad).agreement == "wrong"
        assert judged(of_chats, bad_chats, **templated).agreement == "wrong"
        assert judged(of_chats, [ids[:5] for ids in of_chats], **templated).status == "passed"
        assert "the baseline's tokens wrong too" in judged(noise, good).detail
        other = judged(of_chats, bad_chats, **templated | {"prompt_tokens": 1})
        assert (other.status, "tokenised the prompts differently" in other.detail) == (
            "skipped",
            True,
        )
        # With no seeds, the outputs that can be read stand for those that cannot.
        some_read = [of_chats[0][:5], [], []]
        assert judged(of_chats, some_read, **templated).agreement == "unjudged"
        monkeypatch.setattr(type(stored), "is_unseeded", True)
        assert judged(of_chats, some_read, **templated).agreement != "unjudged"
        assert judged(of_chats, [bad_chats[0], [], []], **templated).agreement == "wrong"
        assert judged(of_chats, [[], [], []], **templated).agreement == "unjudged"
