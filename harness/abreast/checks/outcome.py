"""How a check came out, and cutting a failure down to the least that still shows it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from abreast.results.findings import Agreement, ErrorBand, Evidence, Finding, Probe
from abreast.results.records import Status
from abreast.targets.syntax import Target


@dataclass(frozen=True)
class Violation:
    """A rule that an output breaks."""

    rule: str
    problem: str
    position: int | None = None  # of the first bad token
    request: int | None = None
    context: str | None = None  # that token after those before it


class Outcome(NamedTuple):
    """How one check came out on one batch."""

    status: Status
    detail: str
    violation: Violation | None = None
    agreement: Agreement | None = None  # if it compared two runs
    errors: Sequence[ErrorBand] = ()

    def finding(
        self,
        case: str,
        name: str,
        target: Target,
        probes: list[Probe],
        options: dict[str, Any],
        longest: int,
    ) -> Finding:
        """Returns it as a record. The engine had these `options`, and room for `longest` tokens."""
        finding = Finding(case=case, name=name, target=target.name, **self._asdict())
        if violation := self.violation:
            batch = {"probes": probes, "options": options, "longest_request": longest}
            finding.evidence = Evidence.model_validate(vars(violation) | batch)
            if violation.rule in target.spec.known_differences:
                finding.exemption = "known difference"
        return finding


def failed(violation: Violation) -> Outcome:
    """Returns the outcome of a violation, with its place in the detail."""
    if violation.request is None:
        return Outcome("failed", violation.problem, violation)
    where = "" if violation.position is None else f", token {violation.position}"
    return Outcome("failed", f"request {violation.request}{where}: {violation.problem}", violation)


# Fewer tokens would only weaken the evidence, and a conversation cannot be cut as ids.
_KEPT_WHOLE = ("distribution", "divergence", "template")


def shrink(
    probes: list[Probe], outcome: Outcome, test: Callable[[list[Probe]], Outcome], seconds: float
) -> tuple[list[Probe], Outcome]:
    """Returns the smallest batch found. It takes any smaller one that breaks the same rule."""
    assert outcome.violation
    rule, deadline = outcome.violation.rule, time.monotonic() + seconds
    tried = {tuple(probes)}
    while rule not in _KEPT_WHOLE:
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
