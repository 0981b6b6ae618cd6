"""`forward-pass`: a twin's log-probabilities, against the reference's or the other side's."""

import math
import random
from collections.abc import Iterator, Sequence
from statistics import median

from abreast.checks import numerics
from abreast.checks.judge import Judge
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.rounding import Rounding, usual_rounding
from abreast.checks.rules import violations
from abreast.checks.scorer import output_lists
from abreast.results.findings import Answer, Answers, Probe, paired
from abreast.stats.logprobs import error

_SHARED, _OUTPUT, _LISTED = 140, 6, 5
_FIRST_ID = 2  # after those that begin and end a text
# For a first look, in float32. Whatever exceeds it gets a tolerance measured on its own tokens.
FIRST_LOOK = Rounding(1e-4, 1e-5, 2e-6)
# Formats that round what goes into each product too, which the reference does not.
ROUND_INPUTS = {"w8a8": 4, "fp8": 12}
_TIMES_THE_FLOOR = {"bfloat16": 2.5, "float16": 2.5, **ROUND_INPUTS}  # that a median error may be


def batches(vocabulary: int, seed: int) -> list[list[Probe]]:
    """Returns unlike requests, and then some that begin as those did, for a warm prefix cache."""
    draw = random.Random(f"forward-pass {seed}")

    def text(length: int) -> tuple[int, ...]:
        return tuple(draw.choices(range(_FIRST_ID, vocabulary), k=length))

    shared = text(_SHARED)
    cold = [text(1), text(17), text(50), shared + text(5), shared + text(30)]
    warm = [shared + text(11), cold[-1] + text(9), text(2)]
    # The last outlasts the others, since a step of a single token may take its own path.
    lengths = [_OUTPUT] * len(cold), [_OUTPUT - 1, _OUTPUT - 1, _OUTPUT + 2]
    return [
        [Probe(prompt=p, max_tokens=n, logprobs=_LISTED) for p, n in zip(*each, strict=True)]
        for each in zip((cold, warm), lengths, strict=True)
    ]


def malformed(probes: Sequence[Probe], answers: Answers) -> Outcome | None:
    """Returns a failure unless each request has one answer, with finite numbers for each token."""
    for request, (probe, samples) in enumerate(zip(probes, answers, strict=True)):
        lists = [each for answer in samples for each in output_lists(answer)]
        given = [value for answer in samples for value in answer.logprobs or ()]
        if len(lists) != probe.max_tokens or not all(
            v is not None and v > -math.inf for v in given
        ):
            problem = f"it did not give {probe.max_tokens} tokens with finite log-probabilities"
            return failed(Violation("logprob", problem, request=request))
    return None


def against_the_reference(
    judge: Judge, probes: Sequence[Probe], answers: Answers, precision: str
) -> Outcome:
    """In float32 each token is held to the rounding, and in any other `precision` the median one.

    There, rounding sends some tokens to another expert, and those are far off in a right engine.
    """
    pairs = paired(probes, answers)
    if precision not in _TIMES_THE_FLOOR:
        found = violations(judge, probes, answers, {"token", "logprob", "vocabulary"})
        errors = [e for each in numerics.errors_of(judge, pairs, False) for e in each.given]
        if not found:
            return Outcome("passed", f"{len(errors)} tokens agree to {max(errors):.1g}")
        outcome = failed(*found)
        return outcome._replace(detail=f"off by up to {max(errors):.2g}; {outcome.detail}")
    measured = numerics.errors_of(judge, pairs, own_floor=True)
    typical = median(each for answer in measured for each in answer.given)
    most = _TIMES_THE_FLOOR[precision] * median(
        each for answer in measured for each in answer.floor
    )
    detail = f"the median error is {typical:.2g} in {precision}, and rounding explains {most:.2g}"
    return Outcome("passed", detail) if typical <= most else failed(Violation("divergence", detail))


def against_the_baseline(theirs: Answers, ours: Answers, precision: str) -> Outcome:
    """Compares the lists of each token up to where two outputs part, as the reference would be."""
    apart = [each for [old], [new] in zip(theirs, ours, strict=True) for each in _apart(old, new)]
    if precision in _TIMES_THE_FLOOR:
        found, most = median(apart), usual_rounding("bfloat16").mean_error
    else:
        found, most = max(apart), usual_rounding("float32").tolerance
    if found <= most:
        return Outcome("passed", f"{len(apart)} tokens agree with the baseline's to {found:.1g}")
    problem = f"it is off from the baseline by {found:.2g}, where rounding explains {most:.2g}"
    return failed(Violation("divergence", problem))


def _apart(old: Answer, new: Answer) -> Iterator[float]:
    lists = zip(output_lists(old), output_lists(new), old.token_ids, new.token_ids, strict=True)
    for theirs, ours, their_token, our_token in lists:
        yield error(theirs, ours)
        if their_token != our_token:
            return
