"""Whether two trials generated the same tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from abreast.results.records import Output, Status, Trial
from abreast.results.workload import Workload

_ALTERED = "each trial's prompts begin otherwise, to keep the server's prefix cache cold"


class Finding(NamedTuple):
    status: Status
    detail: str


def repeatability(trials: Sequence[Trial]) -> Finding:
    """Does a target give the same tokens each time, under the same seeds?"""
    if len(trials) < 2:
        return Finding("skipped", "it takes two trials to tell")
    if trials[0].salt != trials[1].salt:
        return Finding("skipped", _ALTERED)
    return _compare(trials[0], trials[1:], f"outputs are the same in all {len(trials)} trials")


def matches_baseline(
    baseline: Sequence[Trial], candidate: Sequence[Trial], *, same_random_stream: bool
) -> Finding:
    if not baseline or not candidate:
        return Finding("skipped", "it takes a trial of each side to tell")
    if baseline[0].salt != candidate[0].salt:
        return Finding("skipped", _ALTERED)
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
            total = sum(output.count for output in trial.outputs)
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
            [difference(trial.outputs[request], output) is None for trial in trials]
            for trials in (baseline, candidate)
        )
        if all(ours) and not any(theirs):
            return True
    return False


def first_difference(ours: Sequence[object], theirs: Sequence[object]) -> int | None:
    """A shorter output differs where it ends."""
    if ours == theirs:
        return None
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(ours), len(theirs)))


def _comparable(ours: Output, theirs: Output) -> bool:
    texts = ours.text is not None and theirs.text is not None
    in_kind = texts or (ours.text is None) == (theirs.text is None)
    return not (ours.error or theirs.error) and (
        in_kind or bool(ours.token_ids and theirs.token_ids)
    )


def difference(ours: Output, theirs: Output) -> tuple[int, str] | None:
    """By ids where both have them, and else by text."""
    if not _comparable(ours, theirs):
        return None
    if ours.text is None or theirs.text is None or (ours.token_ids and theirs.token_ids):
        place, unit = first_difference(ours.token_ids, theirs.token_ids), "token"
    else:
        place, unit = first_difference(ours.text, theirs.text), "character"
    return None if place is None else (place, unit)


def _compare(reference: Trial, others: Sequence[Trial], claim: str) -> Finding:
    differences: dict[int, tuple[int, str]] = {}
    compared = set()
    for other in others:
        for request, pair in enumerate(zip(reference.outputs, other.outputs, strict=True)):
            compared.update([request] if _comparable(*pair) else [])
            if found := difference(*pair):
                differences[request] = min(found, differences.get(request, found))
    if not compared:
        return Finding("skipped", "no request has two outputs that can be compared")
    detail = f"{len(compared) - len(differences):,} of {len(compared):,} {claim}"
    if not differences:
        return Finding("passed", detail)
    place, unit = differences[request := min(differences)]
    return Finding("failed", f"{detail}; request {request} differs from {unit} {place}")
