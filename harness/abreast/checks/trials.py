"""Judging the outputs of a comparison's timed trials, where they are not identical."""

from collections.abc import Sequence

from abreast.checks.differences import compare
from abreast.checks.judge import Judge
from abreast.checks.outcome import Outcome
from abreast.results.findings import Golden


def judge_trials(judge: Judge, baseline: Golden, candidates: Sequence[Golden]) -> Outcome:
    """The first of the candidate's distinct sets of outputs that is wrong, or else the last."""
    outcomes = (
        compare(
            judge, own.probes, baseline.answers(), own.answers(), exact=False, same_stream=False
        )
        for own in {repr(own.token_ids): own for own in candidates}.values()
    )
    for outcome in outcomes:
        if outcome.status == "failed":
            break
    return outcome
