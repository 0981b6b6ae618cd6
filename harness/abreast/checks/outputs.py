"""Whether two trials generated the same tokens."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from abreast.measure.records import Trial
from abreast.workload.requests import Workload

Status = Literal["passed", "failed", "skipped"]


class Finding(NamedTuple):
    status: Status
    detail: str


def repeatability(trials: Sequence[Trial]) -> Finding:
    """Does a target give the same tokens each time, under the same seeds?"""
    if len(trials) < 2:
        return Finding("skipped", "it takes two trials to tell")
    return _compare(trials[0], trials[1:], f"outputs are the same in all {len(trials)} trials")


def matches_baseline(
    baseline: Sequence[Trial], candidate: Sequence[Trial], *, same_random_stream: bool
) -> Finding:
    if not baseline or not candidate:
        return Finding("skipped", "it takes a trial of each side to tell")
    finding = _compare(baseline[0], candidate[:1], "outputs match the baseline's")
    if finding.status == "failed" and not same_random_stream:
        reason = "different engines draw different random numbers"
        return Finding("skipped", f"{finding.detail} ({reason})")
    return finding


def token_counts(workload: Workload, trials: Sequence[Trial]) -> Finding:
    """Did every request get the number of tokens that it asked for?"""
    wanted = workload.output_tokens * len(trials[0].outputs) // len(workload.requests)
    for trial in trials:
        if wrong := trial.wrong_length(workload):
            index, asked, got = wrong
            total = sum(len(output.token_ids) for output in trial.outputs)
            return Finding(
                "failed",
                f"{total:,} tokens where {wanted:,} were asked for; "
                f"request {index} got {got:,} of {asked:,}",
            )
    return Finding("passed", f"{wanted:,} tokens in every trial, as asked")


def differs_where_steady(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
    """Is there a request that the baseline always answers one way, and the candidate never?"""
    for request, output in enumerate(baseline[0].outputs):
        ours, theirs = (
            [trial.outputs[request].token_ids == output.token_ids for trial in trials]
            for trials in (baseline, candidate)
        )
        if all(ours) and not any(theirs):
            return True
    return False


def first_difference(ours: Sequence[int], theirs: Sequence[int]) -> int | None:
    """A shorter output differs where it ends."""
    if ours == theirs:
        return None
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(ours), len(theirs)))


def _compare(reference: Trial, others: Sequence[Trial], claim: str) -> Finding:
    differences: dict[int, int] = {}
    for other in others:
        for request, (ours, theirs) in enumerate(
            zip(reference.outputs, other.outputs, strict=True)
        ):
            if (token := first_difference(ours.token_ids, theirs.token_ids)) is not None:
                differences[request] = min(token, differences.get(request, token))
    total = len(reference.outputs)
    detail = f"{total - len(differences):,} of {total:,} {claim}"
    if not differences:
        return Finding("passed", detail)
    request = min(differences)
    return Finding(
        "failed", f"{detail}; request {request} differs from token {differences[request]}"
    )
