"""How a check came out, and cutting a failure down to the least that still shows it."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from abreast.results.findings import Agreement, ErrorBand, Evidence, Probe
from abreast.results.records import Status
from abreast.worker.parsing import Parse


@dataclass(frozen=True)
class Violation:
    """A rule that an output breaks."""

    rule: str
    problem: str
    position: int | None = None  # of the first bad token
    request: int | None = None
    context: str | None = None  # that token after those before it
    way: Hashable = None  # what was given there, by which two faults of one rule are told apart
    size: float = 0  # of an error in numbers
    parse: Parse | None = None  # that shows it, if a parser is at fault


class Outcome(NamedTuple):
    """How one check came out on one batch."""

    status: Status
    detail: str
    violations: Sequence[Violation] = ()  # all that were found; the detail is of the first
    agreement: Agreement | None = None  # if it compared two runs
    errors: Sequence[ErrorBand] = ()

    @property
    def violation(self) -> Violation | None:
        """The first, if there is any."""
        return next(iter(self.violations), None)

    def unshrunk_evidence(self, probes: Sequence[Probe] = ()) -> Evidence | None:
        """Returns that of its first violation, for a check that is repeated whole."""
        batch = {"probes": probes, "options": {}, "longest_request": 0}
        return Evidence.model_validate(vars(self.violation) | batch) if self.violation else None

    def after(self, earlier: "Outcome | None") -> "Outcome":
        """Returns it with any failure of an earlier stage, so that neither hides the other."""
        return (
            earlier._replace(violations=[*earlier.violations, *self.violations])
            if earlier
            else self
        )


def failed(first: Violation, *others: Violation) -> Outcome:
    """Returns the outcome of some violations, with the place of the first in the detail."""
    where = "" if first.position is None else f", token {first.position}"
    detail = (
        first.problem
        if first.request is None
        else f"request {first.request}{where}: {first.problem}"
    )
    return Outcome("failed", detail, (first, *others))


def unshared(
    ours: Iterable[Violation], theirs: Iterable[Violation], probes: Sequence[Probe]
) -> list[Violation]:
    """Returns our violations that the other side lacks. This is the one way to excuse a fault.

    It must break the same rule on the same probe, give the same there, and be at least half as far
    off. A probe with no seed never gives the same twice, so any probe with its settings will do.
    """

    def keys(found: Violation) -> list[Hashable]:
        own: list[Hashable] = [(found.request, found.rule, found.way)]
        if found.request is None or not (probe := probes[found.request]).temperature:
            return own
        alike = (probe.settings(), found.rule)
        return [*own, alike] if probe.seeded else [alike]

    sizes: dict[Hashable, float] = {}
    for found in theirs:
        sizes |= {key: max(found.size, sizes.get(key, 0)) for key in keys(found)}
    return [found for found in ours if not found.size <= 2 * sizes.get(keys(found)[0], -1)]


# Fewer tokens would only weaken the evidence, a conversation cannot be cut as ids, and an abort
# needs the steps of the requests that follow it.
_KEPT_WHOLE = ("distribution", "divergence", "template", "abort")


def can_shrink(outcome: Outcome) -> bool:
    """Returns whether it is a failure that fewer probes could show."""
    return bool(outcome.violation and outcome.violation.rule not in _KEPT_WHOLE)


def shrink(
    probes: list[Probe], outcome: Outcome, test: Callable[[list[Probe]], Outcome], seconds: float
) -> tuple[list[Probe], Outcome]:
    """Returns the smallest batch found. It takes any smaller one that breaks the same rule."""
    assert outcome.violation
    rule, seeded = outcome.violation.rule, [probe.but(seeded=True) for probe in probes]
    # A small batch with no seeds may fail by chance, and would then not fail when it is repeated.
    if seeded != probes and (again := test(seeded)).violation and again.violation.rule == rule:
        probes, outcome = seeded, again
    elif rule != "crash" and any(probe.temperature and not probe.seeded for probe in probes):
        return probes, outcome
    tried, deadline = {tuple(probes)}, time.monotonic() + seconds
    while can_shrink(outcome):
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
    """Yields smaller batches, with the boldest cuts first."""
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
        for cut in () if probe.image_chat else _halves(len(probe.prompt)):
            for prompt in (probe.prompt[cut:], probe.prompt[:-cut]):
                yield [*probes[:place], probe.but(prompt=prompt), *probes[place + 1 :]]


def _halves(length: int) -> Iterator[int]:
    while length := length // 2:
        yield length
