"""Cutting a failure down to the fewest requests and the shortest prompts that still show it."""

import time
from collections.abc import Callable, Iterator

from abreast.checks.outcome import Outcome
from abreast.results.findings import Probe

_STATISTICAL = ("distribution",)  # fewer tokens would only weaken the evidence


def shrink(
    probes: list[Probe], outcome: Outcome, test: Callable[[list[Probe]], Outcome], seconds: float
) -> tuple[list[Probe], Outcome]:
    """Takes any smaller batch that breaks the same rule, until none does or the time is up."""
    assert outcome.violation
    rule, deadline = outcome.violation.rule, time.monotonic() + seconds
    tried = {tuple(probes)}
    while rule not in _STATISTICAL:
        for smaller in _smaller(probes, outcome):
            if time.monotonic() > deadline:
                return probes, outcome
            if tuple(smaller) in tried:
                continue
            tried.add(tuple(smaller))
            if (again := test(smaller)).violation and again.violation.rule == rule:
                probes, outcome = smaller, again
                break
        else:
            break
    return probes, outcome


def _smaller(probes: list[Probe], outcome: Outcome) -> Iterator[list[Probe]]:
    """The boldest cuts first."""
    assert outcome.violation
    culprit, position = outcome.violation.request or 0, outcome.violation.position
    yield [probes[culprit]]
    for size in _halves(len(probes)):
        for start in range(0, len(probes), size):
            yield probes[:start] + probes[start + size :]
    if position is not None:
        yield [
            probe.but(max_tokens=max(min(probe.max_tokens, position + 1), probe.min_tokens))
            for probe in probes
        ]
    for place, probe in enumerate(probes):
        for cut in _halves(len(probe.prompt)):
            for prompt in (probe.prompt[cut:], probe.prompt[:-cut]):
                yield [*probes[:place], probe.but(prompt=prompt), *probes[place + 1 :]]


def _halves(length: int) -> Iterator[int]:
    while length := length // 2:
        yield length
