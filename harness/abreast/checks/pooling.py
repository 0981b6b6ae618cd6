"""The check of vectors and scores: right to within rounding, alone and in a mixed batch."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from abreast.checks.distribution import Floats
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.reference import PlainModel
from abreast.checks.rounding import low, room_for
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import BadInput, MeasurementFailed, Unsupported
from abreast.results.findings import Answer, Answers, Probe
from abreast.system.text import counted
from abreast.worker.kinds.pooling.payload import SETTINGS, Pooling
from abreast.worker.kinds.pooling.recipe import recipe_of
from abreast.workload.words import words

_MOST_OF_THE_WORKLOAD = 32  # texts, once a request has begun
_LONGEST = 80  # tokens in a text of our own, which leaves room for a query
_UNUSUAL = "Ärger in ZÜRICH: 12,5 °C… naïve 東京\n\tend"
_STEP = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}  # between 1 and the next number


class _Text(NamedTuple):
    """The reference's answer for one text."""

    raw: Floats  # before it is cut, normalised or activated
    values: Floats
    gain: float  # the most by which that magnifies an error

    @classmethod
    def of(cls, raw: list[float], values: list[float], gain: float) -> "_Text":
        return cls(np.array(raw), np.array(values), gain)


class _Expected(NamedTuple):
    """What an engine must give for one text."""

    values: Floats
    tolerance: float


def probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns some of the case's own requests, its longest among them, and unlike others."""
    requests = engine.case.workload.requests
    longest = max(requests, key=lambda request: len(request.prompt))
    own, texts = list[Probe](), 0
    for request in [longest, *(each for each in requests if each is not longest)]:
        if request.payload and texts < _MOST_OF_THE_WORKLOAD:
            own.append(Probe(prompt=(), max_tokens=1, seed=request.seed, payload=request.payload))
            texts += len(request.payload.texts)
    return own + [Probe(prompt=(), max_tokens=1, payload=each) for each in _mixed(engine)]


def _mixed(engine: EngineUnderTest) -> Iterator[Pooling]:
    """Yields texts of unlike lengths, and each way to cut them and to finish their answers."""
    case, recipe = engine.case, recipe_of(engine.case.checkpoint.folder)
    generator, task = random.Random(case.settings.workload.seed), str(case.settings.pooling.task)
    longest = min(_LONGEST, (recipe.limit or 2 * _LONGEST) // 2)

    def text(tokens: int) -> str:
        return words(generator, engine.judge.vocabulary.tokenizer, min(tokens, longest))

    def ask(*texts: str, query: int = 6, **settings: Any) -> Pooling:
        return Pooling(task, texts, text(query) if task == "rerank" else None, **settings)

    start = text(longest - 10)  # for a prefix cache
    yield from (ask(text(1)), ask(text(longest), query=2), ask(_UNUSUAL), ask(text(31), query=20))
    yield ask(text(9), text(2), text(40), text(17))
    yield replace(first := ask(f"{start} {text(3)}"), texts=(*first.texts, f"{start} {text(8)}"))
    for width in recipe.widths[:2] if task == "embed" else ():
        yield ask(text(12), dimensions=width)
    if engine.has(SETTINGS):
        yield from (ask(text(14), text(5), use_activation=is_on) for is_on in (False, True))
        for side in (None, "left", "right"):
            yield ask(text(longest), text(4), truncate_prompt_tokens=24, truncation_side=side)


def test(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if each answer is the reference's, however the requests are batched."""
    runs = {
        "in a batch": engine.generate(probes),
        "in a second batch": engine.generate(probes[::-1], keep_prefix_cache=True)[::-1],
        "alone": [engine.generate([probe])[0] for probe in probes],
    }
    expected = _expected(engine, [probe.payload for probe in probes if probe.payload])
    found = [_violation(place, wanted, runs) for place, wanted in enumerate(expected)]
    if violations := list(filter(None, found)):
        return failed(*violations)
    pairs = (pair for run in runs.values() for pair in zip(expected, run, strict=True))
    share = max(
        _error(one, given) / one.tolerance
        for wanted, [answer] in pairs
        for one, given in zip(wanted, answer.vectors or (), strict=True)
    )
    return Outcome(
        "passed",
        f"the answers for {counted(sum(map(len, expected)), 'text')} are right to within rounding, "
        f"alone and in a mixed batch (the largest error is {share:.0%} of what is allowed)",
    )


def _expected(engine: EngineUnderTest, asked: Sequence[Pooling]) -> list[list[_Expected]]:
    """The floor is the most that rounding moves any number before it is normalised or activated.

    Our own texts always join in measuring it, since one score alone may round well by luck.
    """
    judge, model = engine.judge, engine.judge.reference
    if not isinstance(model, PlainModel):
        raise Unsupported("with no reference, nothing can judge vectors or scores")
    every, setup = [*asked, *_mixed(engine)], engine.case.kind.setup(engine.case.settings)
    try:
        fine, rough = (
            [
                [_Text.of(**t) for t in own]
                for own in model.answers(every, setup, judge.device, dtype)
            ]
            for dtype in (model.precision(judge.dtype), low(judge.dtype))
        )
    except (BadInput, MeasurementFailed) as error:
        model.close()
        judge.failure = str(error)
        raise Unsupported("transformers cannot run this model, so nothing can judge it") from error
    pairs = (pair for ours in zip(fine, rough, strict=True) for pair in zip(*ours, strict=True))
    floor = max(float(np.abs(exact.raw - rounded.raw).max()) for exact, rounded in pairs)
    room, step = room_for(judge.dtype), _STEP[low(judge.dtype)]
    judge.rounding = judge.rounding._replace(tolerance=room * floor)
    judge.measure = "a number, before it is normalised or activated"
    return [
        [
            _Expected(each.values, room * (floor * each.gain + step * np.abs(each.values).max()))
            for each in texts
        ]
        for texts in fine[: len(asked)]
    ]


def _violation(
    request: int, expected: Sequence[_Expected], runs: Mapping[str, Answers]
) -> Violation | None:
    """Returns the first way in which a request is wrong, and says if it is right in another."""
    found = {how: _misfit(expected, run[request]) for how, run in runs.items()}
    right = [how for how, misfit in found.items() if not misfit]
    for how, misfit in found.items():
        if misfit:
            also = f"; {right[-1]} it is right" if right else ""
            return replace(misfit, problem=f"{how}, {misfit.problem}{also}", request=request)
    return None


def _misfit(expected: Sequence[_Expected], answers: Sequence[Answer]) -> Violation | None:
    vectors = [vector for answer in answers for vector in answer.vectors or ()]
    if len(vectors) != len(expected):
        counts = f"{counted(len(vectors), 'answer')} for {counted(len(expected), 'text')}"
        return Violation("shape", f"it got {counts}", way=len(vectors))
    for place, (wanted, given) in enumerate(zip(expected, vectors, strict=True)):
        if len(given) != len(wanted.values):
            counts = f"{counted(len(given), 'number')} in place of {len(wanted.values):,}"
            return Violation("shape", f"text {place} got {counts}", way=len(given))
        if not (error := _error(wanted, given)) <= wanted.tolerance:
            problem = (
                f"the answer for text {place} is off by {error:.2g}, where rounding explains "
                f"{wanted.tolerance:.2g}"
            )
            way = f"{place} {np.round(given[:4], 2)}"
            return Violation("vector", problem, way=way, size=float(np.nan_to_num(error)))
    return None


def _error(wanted: _Expected, given: Sequence[float]) -> float:
    return float(np.abs(wanted.values - given).max())
