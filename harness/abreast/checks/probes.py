"""The requests that each check makes. Each is here for a kind of fault that engines have had."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from abreast.checks import excerpts
from abreast.checks.under_test import EngineUnderTest
from abreast.model.tokenizer import UNFINISHED
from abreast.plan.scenarios import Scenario
from abreast.results.findings import Probe, as_probes

LONGEST, MOST_AT_ONCE = 112, 128  # tokens in a probe, and outputs in a batch
# Makes any model repeat itself, and so gives a proposer drafts that are accepted.
_REPEATING = {"repetition_penalty": 0.4}
# Requests and their length for each kind. A temperature that is 10% off needs the most tokens.
_SAMPLING: list[tuple[int, int, dict[str, Any]]] = [
    (64, 32, {"temperature": 0.9}),
    (12, 24, {"temperature": 0.6, "top_p": 0.6}),
    (12, 24, {"temperature": 1.5, "top_k": 3}),
    (8, 24, {"temperature": 1.2, "min_p": 0.25}),
    (8, 24, {"temperature": 0.3}),  # a long tail that should never be drawn
    (6, 24, {"temperature": 1.3, "top_k": 8, "top_p": 0.7}),
]


def workload(case: Scenario) -> list[Probe]:
    """Returns the case's own requests, or a few of a long trace's, as far as they have answers."""
    own = case.workload
    own = excerpts.of_workload(own) if own.is_too_long_to_judge else own
    return [probe for probe in as_probes(own, case.settings.sampling) if probe.max_tokens]


def company(engine: EngineUnderTest) -> list[Probe]:
    """Returns unlike requests that end at different steps, for the invariance checks."""
    prompts = engine.prompts("company")
    make, shared = prompts.probe, prompts.text(70)
    of_text = [probe for probe in workload(engine.case) if not probe.image_chat]
    longest = max(of_text or [make(40, 8)], key=lambda probe: len(probe.prompt))
    return [
        make(1, 10),
        make(longest.prompt, min(8, longest.max_tokens), logprobs=0),
        make(30, 18, temperature=1.0, logprobs=2),
        make(29, 14, repetition_penalty=1.3, presence_penalty=0.5, frequency_penalty=0.3),
        make(27, 20, temperature=1.3, top_k=5),
        make(prompts.text(5) * 4, 22, logprobs=1, **_REPEATING),
        make(61, 16, temperature=0.9, top_p=0.9),
        make(25, 12, temperature=1.1, n=2, logprobs=0),
        make(28, 20, temperature=1.2),
        make(prompts.text(9) * 3, 16, logprobs=0),
        make(31, 16, temperature=1.0),
        # Two with the same start, and one that is like them but for its first token.
        make(shared + prompts.text(5), 8, logprobs=3),
        make(shared + prompts.text(9), 10, temperature=1.0, logprobs=0),
        make(((shared[0] + 1) % engine.judge.vocabulary.size, *shared[1:]), 8, logprobs=0),
    ]


def greedy_company(engine: EngineUnderTest) -> list[Probe]:
    """Returns the greedy requests of `company`."""
    return [probe for probe in company(engine) if not probe.temperature]


def seeded_company(engine: EngineUnderTest) -> list[Probe]:
    """Returns the sampled requests of `company`."""
    return [probe for probe in company(engine) if probe.temperature]


def neighbours(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests with other settings, to run beside those under check."""
    make = engine.prompts("neighbours").probe
    return [
        make(7, 5, temperature=2.0, seeded=False),
        make(12, 20, temperature=0.3, top_k=2, seeded=False),
        make(5, 9, temperature=1.0, top_p=0.3),
        make(40, 24, repetition_penalty=2.0, frequency_penalty=2.0),
        make(3, 3, logprobs=5),
        make(9, 15, temperature=1.0, min_p=0.5, presence_penalty=-1.0),
    ]


def logprobs(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests for log-probabilities, greedy and sampled."""
    make = engine.prompts("logprobs").probe
    return [
        make(17, 16, logprobs=0),
        make(50, 12, logprobs=5),
        make(8, 16, logprobs=2, temperature=0.7, top_k=8),
        make(8, 16, logprobs=1, temperature=1.5, repetition_penalty=1.5),
    ]


def penalties(engine: EngineUnderTest) -> list[Probe]:
    """Returns penalised requests. Negative penalties make tokens recur, and so show."""
    make = engine.prompts("penalties").probe
    kinds: list[dict[str, float]] = [
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.6},
        {"presence_penalty": 1.5},
        {"presence_penalty": -2.0, "frequency_penalty": 0.8},
        {"repetition_penalty": 0.5, "frequency_penalty": 1.5},
        {"repetition_penalty": 1.8, "presence_penalty": -2.0, "frequency_penalty": -0.2},
    ]
    return [
        make(32, 24, **kind, **sampling)
        for kind in kinds
        for sampling in ({}, {"temperature": 1.0, "top_k": 2})
    ]


def sampling(engine: EngineUnderTest) -> list[Probe]:
    """Returns enough sampled requests of each kind to test their distributions.

    Most of the first kind end early, so that an engine moves all the others into their rows. Those
    take turns in the batch, so that a setting read from the wrong row is wrong.
    """
    make, ((count, length, plain), *kinds) = engine.prompts("sampling").probe, _SAMPLING
    lengths = [length * 5 // 2 if index < count // 4 else length // 2 for index in range(count)]
    return [
        *(make(6, own, seeded=index % 4 > 0, **plain) for index, own in enumerate(lengths)),
        *(
            make(6, own, seeded=index % 4 > 0, **settings)
            for index in range(count)
            for most, own, settings in kinds
            if index < most
        ),
    ]


def unseeded(engine: EngineUnderTest) -> list[Probe]:
    """Returns a batch with no seed and nothing greedy, which alone gets vLLM's fused sampler."""
    make = engine.prompts("unseeded").probe
    kinds = [(n, length, each) for n, length, each in _SAMPLING if each.keys() & {"top_k", "top_p"}]
    return [make(6, length, seeded=False, **each) for n, length, each in kinds for _ in range(n)]


def repeating(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests that sample from so few tokens that a drafted one has a fair chance."""
    prompts = engine.prompts("repeating")
    return [
        prompts.probe(prompts.text(4) * 3, 32, seeded=index % 4 > 0, **settings)
        for index in range(16)
        for settings in (
            {"temperature": 2.0, "top_k": 3},
            {"temperature": 2.0, "top_k": 3, **_REPEATING},
        )
    ]


def samples(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests for several samples each."""
    make = engine.prompts("samples").probe
    settings = {"temperature": 1.5, "top_k": 10, "n": 4, "logprobs": 0}
    return [make(21, 16, **settings), make(9, 16, **settings, seeded=False)]


def seeds(engine: EngineUnderTest) -> list[Probe]:
    """Returns one request under several seeds."""
    probe = engine.prompts("seeds").probe(9, 16, temperature=1.5, top_k=10)
    return [probe.but(seed=seed) for seed in (0, 1, 2, 2**16, probe.seed | 4)]


def beams(engine: EngineUnderTest) -> list[Probe]:
    """Returns beam searches."""
    make = engine.prompts("beams").probe
    return [make(9, 8, beam_width=3), make(5, 8, beam_width=3), make(13, 6, beam_width=2)]


def stopping(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests whose limits and stops a first run has shown will be met."""
    prompts, vocabulary = engine.prompts("stopping"), engine.judge.vocabulary
    free = engine.usable(
        [prompts.probe(12, 16), prompts.probe(prompts.text(3) * 4, 24, **_REPEATING)]
    )
    probes = []
    for fitted, answers in zip(free, engine.generate(free), strict=True):
        probe = fitted.but(min_tokens=0, ignore_eos=True)  # each new one is fitted for itself
        ids = [token for answer in answers[:1] for token in answer.token_ids]
        probes += [probe.but(max_tokens=count) for count in (1, 13, 14, 15)]
        for token in list(dict.fromkeys(ids))[1:3]:
            stops = probe.but(stop_token_ids=(token,), ignore_eos=False)
            probes += [stops, stops.but(min_tokens=min(ids.index(token) + 2, probe.max_tokens))]
        if vocabulary.has_text:
            probes += [probe.but(stop=stop) for stop in _stop_strings(engine, probe, ids)]
    for eos in sorted(vocabulary.eos_ids)[:1]:
        # A strong reward for repeating the prompt's one token makes the model say it.
        eager = prompts.probe((eos,), 12, repetition_penalty=0.02, ignore_eos=False)
        probes += [eager, eager.but(min_tokens=4), eager.but(ignore_eos=True)]
    return probes


def _stop_strings(
    engine: EngineUnderTest, probe: Probe, ids: list[int]
) -> Iterator[tuple[str, ...]]:
    """Yields some that span many tokens, and a pair that one token completes, in reverse order."""
    texts = [
        engine.judge.vocabulary.continuation(probe.prompt, ids[:count]) for count in range(len(ids))
    ]
    spans = (text[text.rfind(UNFINISHED) + 1 :] for text in texts[::-1])
    yield from ((span,) for span in list(dict.fromkeys(filter(None, spans)))[2:5])
    for before, text in pairwise(texts[1:]):
        for cut in range(len(before) + 1, len(text)):
            early, late = text[max(0, len(before) - 1) : cut], text[cut:]
            if UNFINISHED not in early + late and early not in before and late not in text[:-1]:
                yield late, early
                return
