"""One untimed, traced pass of each case: whether it runs, the changed lines it runs, its work."""

import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from abreast.errors import BadInput, Crashed, OutOfMemory, Unsupported, one_line
from abreast.measure import passes
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.plan.selection import LinesRun, Trace, joined
from abreast.results.metrics import COUNTS
from abreast.results.records import Record
from abreast.results.survey import FunctionCost, Skip, Work
from abreast.targets.handle import Worker
from abreast.targets.launcher import Launcher, Side, log_path, same_code
from abreast.targets.syntax import Target
from abreast.worker.engine import Sampling

_FUNCTIONS = 5
_ADDED, _CALLS = "added_calls", ("python_calls", "operator_calls")
_LEAST_OWN_S = 1e-4  # of a function whose time says how fast the machine was
_EMULATED = "the engine is emulated, so only the main scenario's outputs are compared"


class _Pass(NamedTuple):
    """One side's."""

    counts: dict[str, int]
    functions: dict[str, tuple[int, float]]  # the calls and own seconds of each
    trace: Trace


class Survey:
    """A scenario that the baseline cannot run is skipped. Any other failure is raised."""

    def __init__(self, plan: Plan, launcher: Launcher) -> None:
        self._plan, self._launcher = plan, launcher
        self._passes: dict[str, dict[int, _Pass]] = defaultdict(dict)  # by case and side
        self._plain: dict[str, dict[str, int]] = {}  # the baseline's counts with no settings
        self._at_start: dict[Worker, LinesRun] = {}
        self._skipped: set[str] = set()
        self._is_emulated = False
        self.traces: dict[str, Trace] = {}  # of the cases that can be timed

    def run(self, wanted: Sequence[Scenario]) -> Iterator[Record]:
        """Yields the launches, and the work or the skip of each of these cases."""
        for record in self._records(wanted):
            self._skipped |= {record.case} if isinstance(record, Skip) else set()
            yield record

    def _records(self, wanted: Sequence[Scenario]) -> Iterator[Record]:
        targets = self._plan.targets
        for group in self._plan.groups():
            cases = [case for case in group if case in wanted]
            yield from filter(None, map(self._unfit, cases))
            apart = group[0].settings.gate.interleave == "launches"
            apart |= not self._plan.fits_together(group[0])
            try:
                yield from () if apart else self._of_targets(group, cases, targets)
            except OutOfMemory:
                apart = True
            for target in targets if apart else ():
                yield from self._of_targets(group, cases, [target])
            yield from (self._outcome(c) for c in cases if c.name not in self._skipped)

    def _unfit(self, case: Scenario) -> Skip | None:
        for target in self._plan.targets:
            if case.kind.name not in target.can.kinds:
                return _skip(case, target, f"{target.engine} generates no {case.kind.name}s")
        return (
            _skip(case, self._plan.targets[0], _EMULATED)
            if self._is_emulated and self._plan.suite.has_scenarios
            else None
        )

    def _of_targets(
        self, group: Sequence[Scenario], cases: Sequence[Scenario], targets: Sequence[Target]
    ) -> Iterator[Record]:
        """After a failure, the rest get a new launch: the engine may be left in any state."""
        todo = [case for case in cases if case.name not in self._skipped]
        while todo:
            sides, lost = list[Side](), todo[:]
            try:
                sides = self._launch(group, targets)
                yield from (launches := [side.launch for side in sides])
                yield from same_code(self._plan.targets, launches)
                started = list(map(self._started, sides))
                while todo:
                    lost = todo[:1]
                    if skip := passes.lacking(todo[0], sides):
                        yield skip
                    for side, at_start in zip(sides, started, strict=True) if not skip else ():
                        self._passes[todo[0].name][side.target.position] = self._pass(
                            todo[0], side, at_start
                        )
                    todo.pop(0)
            except (BadInput, Crashed, Unsupported) as error:
                if not (target := self._excused(error, lost)):
                    raise
                yield from (_skip(case, target, one_line(error, 300).rstrip(".")) for case in lost)
                todo = todo[len(lost) :]
            finally:
                if todo or len(sides) < len(self._plan.targets):
                    self._launcher.stop([side.worker for side in sides])
                else:
                    self._launcher.unload(sides)

    def _started(self, side: Side) -> LinesRun:
        """A process imports only once, so its earlier starts count for this one too."""
        earlier = self._at_start.get(side.worker, {})
        self._at_start[side.worker] = joined(earlier, side.worker.lines()[0])
        return self._at_start[side.worker]

    def _launch(self, group: Sequence[Scenario], targets: Sequence[Target]) -> list[Side]:
        self._launcher.progress.announce(f"starting the engines to survey {group[0].name}")
        seed = random.randrange(1, 2**32)
        starts = [self._plan.start(target, group, len(targets), seed) for target in targets]
        sides = self._launcher.launch(
            starts, seed, known_to_fit=self._plan.has_ample_room(group[0])
        )
        self._is_emulated |= any(side.launch.emulated for side in sides)
        return sides

    def _pass(self, case: Scenario, side: Side, at_start: LinesRun) -> _Pass:
        self._launcher.progress.announce(f"surveying {case.name}")
        side.worker.trial(passes.warm_up_job(case, side))
        reply = _counted(case, side)
        in_trial, is_whole = side.worker.lines()
        if self._proof(case) == _ADDED and not side.target.position:
            self._plain[case.name] = _counted(_without_settings(case), side)["counts"]
            side.worker.lines()  # which are no scenario's
        trace = Trace(at_start, in_trial, is_whole and side.launch.is_traceable)
        return _Pass(reply["counts"], reply["functions"], trace)

    def _proof(self, case: Scenario) -> str | None:
        """The count that shows that a case's feature ran, unless a server would hide it."""
        proof = case.settings.gate.proof
        return None if proof in self._plan.can.uncounted else proof

    def _excused(
        self, error: BadInput | Crashed | Unsupported, lost: Sequence[Scenario]
    ) -> Target | None:
        """Returns the target that cannot run these cases, unless that may be the change's doing."""
        old, new = self._plan.targets
        if not self._plan.suite.has_scenarios or self._plan.cases[0] in lost:
            return None
        if error.log == log_path(self._launcher.logs, old):
            return old
        return new if (old.engine, old.options) != (new.engine, new.options) else None

    def _outcome(self, case: Scenario) -> Skip | Work:
        old, new = (self._passes[case.name][side] for side in (0, 1))
        for side in (old, new) if case.name in self._plain else ():
            added = sum(side.counts.get(n, 0) - self._plain[case.name].get(n, 0) for n in _CALLS)
            side.counts[_ADDED] = max(0, added) // side.counts["steps"]
        if (proof := self._proof(case)) and not old.counts.get(proof):
            return _skip(case, self._plan.targets[0], f"the baseline showed no {COUNTS[proof]}")
        self.traces[case.name] = Trace(
            joined(old.trace.at_start, new.trace.at_start),
            joined(old.trace.in_trial, new.trace.in_trial),
            old.trace.is_whole and new.trace.is_whole,
        )
        counts = {name: (old.counts.get(name, 0), new.counts.get(name, 0)) for name in COUNTS}
        counts = {name: pair for name, pair in counts.items() if any(pair)}
        return Work(case=case.name, counts=counts, functions=_gainers(old.functions, new.functions))


def _counted(case: Scenario, side: Side) -> dict[str, Any]:
    return side.worker.trial(replace(passes.job(case, side), count=True, slowdown={}))


def _without_settings(case: Scenario) -> Scenario:
    plain = Sampling(temperature=case.settings.sampling.temperature)
    return replace(case, settings=case.settings.model_copy(update={"sampling": plain}))


def _skip(case: Scenario, target: Target, reason: str) -> Skip:
    return Skip(case=case.name, target=target.name, reason=reason)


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
