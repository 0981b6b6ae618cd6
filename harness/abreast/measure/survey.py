"""One untimed, traced pass of each case: whether it runs, the changed lines it runs, its work."""

import random
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from abreast.errors import (
    CANNOT_RUN,
    AbreastError,
    Crashed,
    NotInstalled,
    OutOfMemory,
    Refused,
    one_line,
)
from abreast.measure import passes
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.metrics import COUNTS
from abreast.results.proofs import calls_of, count_title
from abreast.results.records import Record
from abreast.results.survey import FunctionCost, LinesRun, Skip, Trace, Work, joined
from abreast.system.text import first_few
from abreast.targets.handle import Worker
from abreast.targets.launcher import Launcher, Side, log_path, same_code
from abreast.targets.syntax import Target
from abreast.worker.engine import Sampling

_FUNCTIONS = 5
ADDED_CALLS, _CALLS = "added_calls", ("python_calls", "operator_calls")
_LEAST_OWN_S = 1e-4  # of a function whose time says how fast the machine was


class _Pass(NamedTuple):
    """What one side did in one case."""

    counts: dict[str, int]
    functions: dict[str, tuple[int, float]]  # the calls and own seconds of each


class Survey:
    """It finds out, for each side apart, which cases that side can run.

    A side that cannot is recorded as a skip. A failure is raised only if it leaves nothing to
    compare, or is a mistake in the command.
    """

    def __init__(self, plan: Plan, launcher: Launcher) -> None:
        self._plan, self._launcher = plan, launcher
        self._found: dict[tuple[str, int], _Pass | Skip] = {}  # by case and side
        self._at_start: dict[Worker, LinesRun] = {}
        self._never_started: dict[tuple[str, int], AbreastError] = {}
        self._counts = True
        self.traces: dict[str, Trace] = {}  # by case, as far as each side came

    def of(self, names: Collection[str]) -> Iterator[Record]:
        """Yields the launches, and the work or the skips of the cases that are named."""
        for group in self._plan.groups():
            if cases := [case for case in group if case.name in names]:
                yield from self.run(group, cases)

    def run(self, group: Sequence[Scenario], cases: Sequence[Scenario]) -> Iterator[Record]:
        """Yields the launches, and the work or the skips of some cases of a group."""
        for case, target in product(cases, self._plan.targets):
            if case.kind.name not in target.can.kinds:
                reason = f"{target.engine} generates no {case.kind.answers}"
                self._found[case.name, target.position] = _skip(case, target, reason)
        first, targets = group[0], self._plan.targets
        fits = first.settings.gate.interleave != "launches" and self._plan.fits_together(first)
        if fits and all(self._left(cases, target) for target in targets):
            with suppress(*CANNOT_RUN):  # each side then starts alone, to show whose failure it is
                yield from self._one_launch(group, cases, targets)
        for target in targets:
            yield from self._alone(group, cases, target)
        for case in cases:
            yield from self._outcome(case)

    def account_for(self, error: AbreastError, cases: Sequence[Scenario]) -> Iterator[Record]:
        """Yields the skips that explain a failure in these cases, after trying the other side."""
        sides = (case.side(target) for case in cases for target in self._plan.targets)
        logs = {log_path(self._launcher.logs, side): side for side in (*self._plan.targets, *sides)}
        if not error.log or error.log not in logs:
            raise error
        self._counts = False
        if len(cases) > 1:  # their launch failed, perhaps for the sake of only one
            records = list(self.run(cases, cases))
            if any(isinstance(record, Skip) for record in records):
                yield from records
                return
        for case in cases:
            self._fail(case, logs[error.log], error, at_start=False)
        yield from self.run(cases, cases)

    def _left(self, cases: Sequence[Scenario], target: Target) -> list[Scenario]:
        return [case for case in cases if (case.name, target.position) not in self._found]

    def _alone(
        self, group: Sequence[Scenario], cases: Sequence[Scenario], target: Target
    ) -> Iterator[Record]:
        """After a failure the other cases get a new launch, since an engine may be in any state."""
        while todo := self._left(cases, target):
            try:
                yield from self._one_launch(group, todo, [target])
            except CANNOT_RUN as error:
                if len(group) == 1:
                    self._fail(group[0], target, error, at_start=True)
                    return
                # An engine is sized for its whole group. If the least case is too much, all are.
                least, *others = sorted(todo, key=lambda case: case.tokens_at_once(None))
                yield from self._alone([least], [least], target)
                for case in others:
                    if cause := self._never_started.get((least.name, target.position)):
                        self._fail(case, target, cause, at_start=True)
                    yield from self._alone([case], [case], target)

    def _one_launch(
        self, group: Sequence[Scenario], cases: Sequence[Scenario], targets: Sequence[Target]
    ) -> Iterator[Record]:
        """It ends at the first case that fails. A failure to start is raised."""
        names = first_few([case.name for case in cases], 2, "scenario")
        self._launcher.progress.announce(f"starting the engines to survey {names}")
        seed, fits = random.randrange(1, 2**32), self._plan.has_ample_room(group[0])
        starts = [self._plan.start(target, group, len(targets), seed) for target in targets]
        sides = self._launcher.launch(starts, seed, known_to_fit=fits)
        yield from (launches := [side.launch for side in sides])
        yield from same_code(self._plan.targets, launches)
        self._at_start = {side.worker: side.worker.lines()[0] for side in sides}
        for case, side in product(cases, sides):
            if not self._left([case], side.target):
                continue
            lacks = (
                skip for skip in passes.lacking(case, sides) if skip.target == side.target.name
            )
            try:
                found = next(lacks, None) or self._pass(case, side)
            except CANNOT_RUN as error:
                with suppress(AbreastError):  # only a worker that raised is still there to ask
                    if isinstance(error, Crashed):
                        self._note_lines(case, side)
                self._launcher.stop([side.worker for side in sides])
                if not (isinstance(error, OutOfMemory) and len(sides) > 1):
                    self._fail(case, side.target, error, at_start=False)
                return
            self._found[case.name, side.target.position] = found
        self._launcher.stop([side.worker for side in sides])

    def _pass(self, case: Scenario, side: Side) -> _Pass:
        self._launcher.progress.announce(f"surveying {case.name}")
        passes.warm_up(case, side)
        reply = side.worker.trial(replace(passes.job(case, side), count=self._counts, slowdown={}))
        if reply.get("fatal"):
            raise passes.failure_in(reply, side)
        counts = reply.get("counts", {})
        self._note_lines(case, side)
        if self._counts and self._proof(case) == ADDED_CALLS:
            plain = side.worker.trial(replace(passes.job(without_feature(case), side), count=True))[
                "counts"
            ]
            added = sum(counts.get(name, 0) - plain.get(name, 0) for name in _CALLS)
            counts[ADDED_CALLS] = max(0, added) // max(1, counts["steps"])
            side.worker.lines()  # which are no scenario's
        functions, proof = reply.get("functions", {}), self._proof(case)
        if proof and (calls := calls_of(proof, functions)):
            counts[proof] = calls
        return _Pass(counts, functions)

    def _note_lines(self, case: Scenario, side: Side) -> None:
        (lines, is_whole), known = side.worker.lines(), self.traces.get(case.name, Trace({}, {}))
        self.traces[case.name] = Trace(
            joined(known.at_start, self._at_start[side.worker]),
            joined(known.in_trial, lines),
            known.is_whole and is_whole and side.can.is_traceable,
        )

    def _proof(self, case: Scenario) -> str | None:
        """Returns the count that shows that a case's feature ran, if the sides can give it."""
        proof = case.settings.gate.proof
        return proof if self._counts and proof not in self._plan.can.uncounted else None

    def _fail(self, case: Scenario, target: Target, error: AbreastError, at_start: bool) -> None:
        old, new = self._plan.targets
        is_unlike = (old.engine, case.options_for(old)) != (new.engine, case.options_for(new))
        if target.position == old.position:
            is_fatal = at_start or len(self._plan.cases) == 1
        else:  # options that only the candidate has were typed by the user
            is_fatal = isinstance(error, Refused if is_unlike else NotInstalled)
        if is_fatal and case.is_main:
            raise error
        if at_start:
            self._never_started[case.name, target.position] = error
        reason = one_line(error, 400).removeprefix("Target ")
        cause: Any = "lacking" if isinstance(error, Refused) else "failed"
        self._found[case.name, target.position] = _skip(case, target, reason, cause)

    def _outcome(self, case: Scenario) -> Iterator[Skip | Work]:
        old, new = found = [self._found[case.name, side] for side in (0, 1)]
        proof = self._proof(case)
        for target, each in zip(self._plan.targets, found, strict=True):
            if isinstance(each, Skip):
                yield each
            elif proof and not each.counts.get(proof):
                reason = f"{target.name} showed no {count_title(proof)}"
                yield _skip(case, target, reason, "unproven")
        if isinstance(old, Skip) or isinstance(new, Skip) or not self._counts:
            return
        names = [*COUNTS, proof] if proof else COUNTS
        counts = {name: (old.counts.get(name, 0), new.counts.get(name, 0)) for name in names}
        counts = {name: pair for name, pair in counts.items() if any(pair)}
        yield Work(case=case.name, counts=counts, functions=_gainers(old.functions, new.functions))


def without_feature(case: Scenario) -> Scenario:
    """Returns a case with none of its sampling settings but the temperature and the seeding.

    Seeds cost calls of their own, which would hide those of a feature that is run without them.
    """
    own = case.settings.sampling
    plain = Sampling(temperature=own.temperature, seeded=own.seeded)
    return replace(case, settings=case.settings.model_copy(update={"sampling": plain}))


def _skip(case: Scenario, target: Target, reason: str, cause: Any = "lacking") -> Skip:
    return Skip(case=case.name, target=target.name, reason=reason, cause=cause)


def _gainers(
    old: Mapping[str, tuple[int, float]], new: Mapping[str, tuple[int, float]]
) -> list[FunctionCost]:
    """The passes are apart in time, so the functions that did not change set the scale."""
    ratios = [
        new[name][1] / seconds
        for name, (calls, seconds) in old.items()
        if seconds > _LEAST_OWN_S and new.get(name, (0, 0))[0] == calls
    ]
    scale, costs = statistics.median(ratios or [1]) or 1, []
    for name, (calls, seconds) in new.items():
        calls_before, seconds_before = old.get(name, (0, 0))
        ms = seconds_before * 1000, seconds * 1000 / scale
        costs.append(FunctionCost(name=name, calls=(calls_before, calls), ms=ms))
    return sorted(costs, key=lambda cost: cost.ms[0] - cost.ms[1])[:_FUNCTIONS]
