import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from abreast.gate.change import between
from abreast.gate.reserves import called_for, in_front, may_reach, not_needed
from abreast.gate.selection import select
from abreast.gate.sides import with_scenarios
from abreast.model.checkpoint import find_checkpoint
from abreast.plan.scenarios import Scenario, plan_scenarios, read_suite
from abreast.results.survey import Trace
from abreast.targets.syntax import parse_targets
from abreast.worker.registry import spec_of

PLAN = SimpleNamespace(targets=[SimpleNamespace(spec=spec_of("vllm"))] * 2)
STEP = "def step(request):\n    if request.pooling_params:\n        pass\n    return {}\n"


def scenarios(served):
    cases = read_suite("gate", {}, compare=True).scenarios
    unplanned = (Scenario(c.name, c.settings, None, None, None, c.is_main) for c in cases)
    return [case for case in unplanned if case.settings.gate.served == served]


def changed(file, source=STEP):
    for side, value in (("old", 1), ("new", 2)):
        (path := Path(side, "vllm", file)).parent.mkdir(parents=True)
        path.write_text(source.format(value))
    return between(Path("old/vllm").absolute(), Path("new/vllm").absolute())


def having_run(change):
    return Trace({}, {each.path: set(each.statement.triggers) for each in change.statements})


def called(change, traces):
    return called_for([c for c in scenarios(False) if c.settings.gate.words], change, traces, ())


def test_a_function_that_speaks_of_pooling_brings_reserves_only_for_what_nothing_else_ran():
    change = changed("v1/core/sched/scheduler.py")
    assert "embeddings" in called(change, {})
    assert not called(change, {"decoding": having_run(change)})


@pytest.mark.parametrize(
    ("file", "offline", "served"),
    [
        ("v1/sample/sampler.py", False, set()),
        ("model_executor/models/roberta.py", True, set()),
        ("entrypoints/pooling/embed/serving.py", False, {"served-embeddings"}),
        ("entrypoints/pooling/scoring/io_processor.py", True, {"served-reranking"}),
        ("entrypoints/openai/x.py", False, {"chat", "streaming", "completions", "tool-call"}),
    ],
)
def test_a_path_brings_its_own_reserves_and_no_other_server(file, offline, served):
    change = changed(file, "def step():\n    return {}\n")
    assert bool(called(change, {})) == offline
    assert in_front(scenarios(True), PLAN, change, {}) == served


def test_one_reserve_is_timed_for_lines_that_several_run_and_all_are_checked():
    change = changed("v1/pool/metadata.py")
    traces = dict.fromkeys(("embeddings", "reranking"), having_run(change))
    selection, cases = select(change, traces), [c for c in scenarios(False) if c.name in traces]
    assert (not_needed(selection, cases, traces), selection.checked) == ({"reranking"}, set(traces))


def test_reserves_with_unlike_proofs_do_not_stand_for_each_other():
    change = changed("v1/core/sched/scheduler.py")
    traces = dict.fromkeys(("long-queue", "many-requests", "lora"), having_run(change))
    cases = [case for case in scenarios(False) if case.name in traces]
    assert not not_needed(select(change, traces), cases, traces)


def test_a_reserve_is_checked_for_code_with_its_words_that_nothing_entered():
    change = changed("lora/layers/x.py")
    cases = [case for case in scenarios(False) if case.name in ("lora", "eagle")]
    assert may_reach(cases, select(change, {"lora": Trace({}, {})})) == {"lora"}
    assert not may_reach(cases, select(change, {"lora": having_run(change)}))


@pytest.mark.parametrize(
    ("file", "statement", "expected"),
    [
        ("v1/core/sched/scheduler.py", "n = len(self.waiting) + {}", {"long-queue"}),
        ("v1/core/sched/scheduler.py", "self.seen.append({})", {"many-requests"}),
        ("v1/core/sched/scheduler.py", "n = request.lora_request or {}", {"lora"}),
        ("v1/core/sched/scheduler.py", "n = request.mm_features or {}", {"images"}),
        ("v1/core/sched/scheduler.py", "n = self.budget + {}", set()),
        ("model_executor/layers/mla.py", "n = config.kv_lora_rank + self.q_lora_rank + {}", set()),
        ("model_executor/layers/x.py", "n = cutlass_scaled_mm_supports + {}", set()),
        ("model_executor/models/llava.py", "n = image + {}", {"llava"}),
        ("model_executor/models/qwen2_vl.py", "n = image + {}", set()),
        ("model_executor/models/llama_eagle3.py", "n = {}", {"eagle3"}),
        ("v1/spec_decode/llm_base_proposer.py", "n = {}", {"draft-model", "eagle"}),
    ],
)
def test_a_statement_brings_the_reserves_that_it_speaks_of(file, statement, expected):
    assert called(changed(file, f"def step(self):\n    {statement}\n"), {}) == expected


def test_a_reserve_keeps_its_twin_and_takes_no_flag_that_describes_the_users_model():
    Path("suite.toml").write_text(
        '[scenarios.main]\n[scenarios.own]\nmodel = "tiny"\ngate.words = "x"\n'
        "workload = { num_prompts = 1, input_len = 4 }"
    )
    shutil.copytree(find_checkpoint("tiny", Path()).folder, "copy")
    keys = {"targets": ["vllm-serve", "vllm-serve,model=copy"], "model": "tiny"}
    suite = read_suite("suite.toml", keys | {"serve_args": "--quantization fp8"}, compare=True)
    (main, own), _ = plan_scenarios(suite.with_scenarios())
    target = parse_targets(keys["targets"])[1]
    assert (main.seen_by(target).checkpoint.name, own.seen_by(target)) == ("copy", own)
    assert (main.quantisation(target), own.quantisation(target)) == ("quantization=fp8", None)


@pytest.mark.parametrize(
    ("engine", "kept"),
    [
        ("vllm", {"long-queue", "eagle", "lora"}),
        ("vllm-serve", {"eagle", "lora"}),
        ("transformers", {"long-queue", "lora"}),
        ("builtin", {"long-queue"}),
        ("llama-server", set()),
    ],
)
def test_a_reserve_that_an_engine_could_never_run_is_not_planned(engine, kept):
    suite, _ = with_scenarios(read_suite("gate", {"targets": [engine] * 2}, compare=True))
    assert {case.name for case in suite.cases} & {"long-queue", "eagle", "lora"} == kept
