"""The order of all timed work: launch the targets, warm up, and run a block of each case."""

import math
import random
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from abreast.errors import OutOfMemory
from abreast.measure.capacity import search_capacity
from abreast.measure.pacing import Pacing, rounds_within
from abreast.measure.passes import (
    as_trial,
    can_take_turns,
    in_turns,
    job,
    profiles,
    traces,
    warm_up,
    warm_up_job,
)
from abreast.plan.cases import PlannedCase
from abreast.plan.plan import Plan
from abreast.results.records import Block, Finished, Interleave, Notice, Skip, Trial, Warmup
from abreast.results.result import Record, Result
from abreast.targets.launcher import Launcher, Side, file_stem, same_code
from abreast.targets.syntax import Target


class _NoRoom(Exception):
    """The targets ran out of memory before they had been seen to fit together."""


@dataclass
class _Group:
    """Cases that share their launches."""

    cases: list[PlannedCase]
    orders: Iterator[Sequence[int]]  # in which the targets start
    fits: bool | None = None  # all targets at once; None until that is known
    todo: list[PlannedCase] = field(default_factory=list)
    # Of a block whose targets run one at a time: the first one's rounds, and the time so far.
    rounds: dict[str, int] = field(default_factory=dict)
    spent_s: dict[str, float] = field(default_factory=dict)


class Schedule:
    """Every record is yielded while all engines are stopped, so that handling it costs none."""

    def __init__(
        self,
        plan: Plan,
        launcher: Launcher,
        pacing: Pacing,
        earlier: Result,
        traces: Path | None = None,
        reruns: int = 0,
    ) -> None:
        """A case's first block is followed by a profile in `traces`, and by so many `reruns`."""
        self._plan, self._launcher, self._pacing = plan, launcher, pacing
        self._traces, self._reruns, self._progress = traces, reruns, launcher.progress
        self._groups = [_Group(cases, pacing.orders(len(plan.targets))) for cases in plan.groups()]
        self._blocks = Counter(block.case for block in earlier.blocks)
        self._busiest: dict[str, Trial] = {}
        # By case and position: the seconds of trials run back to back, as usual practice does.
        self.reruns: dict[tuple[str, int], list[float]] = {}
        for trial in earlier.trials:
            self._note(trial)

    def measure(self, wanted: Collection[str]) -> Iterator[Record]:
        """Launches every target afresh, and runs one block of each case named."""
        for group in self._groups:
            group.todo = [case for case in group.cases if case.name in wanted]
            if not group.todo:
                continue
            targets = [self._plan.targets[place] for place in next(group.orders)]
            # The same on all sides, so that it cancels; new each time, so that none is favoured.
            seed = random.randrange(1, 2**32)
            yield from self._decide_room(group)
            if group.fits is not False:
                try:
                    yield from self._launch(group, targets, seed)
                except _NoRoom as error:
                    group.fits = False
                    yield Notice(text=f"{self._apart()} With both loaded: {error}")
            for target in targets if group.fits is False else ():
                if group.todo:
                    yield from self._launch(group, [target], seed, last=target is targets[-1])

    def _decide_room(self, group: _Group) -> Iterator[Notice]:
        first = group.cases[0]
        if len(self._plan.targets) == 1:
            group.fits = True
        elif self._pacing.is_comparison and first.settings.gate.interleave == "launches":
            group.fits = False
        elif group.fits is None and not self._plan.fits_together(first):
            group.fits = False
            yield Notice(text=self._apart())

    def _apart(self) -> str:
        if self._pacing.is_comparison:
            return (
                "Two engines do not fit in memory, so they were launched in alternation, which "
                "cancels far less noise."
            )
        return (
            "The engines do not fit in memory together, so each ran its rounds alone; that "
            "interval leaves out the machine's drift."
        )

    def _launch(
        self, group: _Group, targets: Sequence[Target], seed: int, last: bool = True
    ) -> Iterator[Record]:
        """`last` if no other target is still to run these blocks."""
        began, comparing = time.perf_counter(), self._pacing.is_comparison
        if comparing:
            which = "both sides" if len(targets) > 1 else "one side alone"
            self._progress.announce(
                f"launch {self._blocks[group.todo[0].name] + 1}: starting {which}"
            )
        starts = [self._plan.start(target, group.cases, len(targets), seed) for target in targets]
        with self._finding_room(group, []):
            sides = self._launcher.launch(
                starts, seed if comparing else None, comparing and bool(group.fits)
            )
        yield from (launches := [side.launch for side in sides])
        yield from same_code(self._plan.targets, launches)
        sides.sort(key=lambda side: side.target.position)
        launch_s, warmed = 0.0, None
        for case in group.todo[:]:
            if skip := _skip(case, sides):
                group.todo.remove(case)
                self._pacing.spend(0)
                yield skip
                yield from [] if comparing else [Finished(case=case.name)]
                continue
            work = warm_up_job(case, sides[0]) | {"slowdown": None}
            if case.settings.measure.warmup_tokens and (work != warmed or case.wants_prefix_cache):
                with self._finding_room(group, sides):
                    warmups, warmed = self._warm_up(case, sides), work
                yield from warmups
            launch_s = launch_s or time.perf_counter() - began
            yield from self._block(group, case, sides, launch_s, last)
        self._launcher.stop([side.worker for side in sides])
        group.fits = group.fits is not False

    @contextmanager
    def _finding_room(self, group: _Group, sides: Sequence[Side]) -> Iterator[None]:
        try:
            yield
        except OutOfMemory as error:
            if group.fits is not None:
                raise
            self._launcher.stop([side.worker for side in sides])
            raise _NoRoom(error) from None

    def _warm_up(self, case: PlannedCase, sides: Sequence[Side]) -> list[Warmup]:
        if not self._pacing.is_comparison:
            self._progress.announce(f"warming up for {case.name}")
        return [warm_up(case, side) for side in sides]

    def _block(
        self, group: _Group, case: PlannedCase, sides: Sequence[Side], launch_s: float, last: bool
    ) -> Iterator[Record]:
        share, index = len(sides) / len(self._plan.targets), self._blocks[case.name]
        seconds, most = self._pacing.allowance(case, launch_s / share)
        if case.name in group.rounds:
            seconds, most = math.inf, group.rounds[case.name]
        if self._pacing.is_comparison:
            self._progress.announce(f"launch {index + 1}: measuring {case.name}")
        began = time.perf_counter()
        for trial in self._rounds(case, sides, index, rounds_within(seconds * share, most)):
            group.rounds[case.name] = trial.round + 1
            self._note(trial)
            yield trial
        group.spent_s[case.name] = group.spent_s.get(case.name, 0) + time.perf_counter() - began
        if last:
            group.todo.remove(case)
            del group.rounds[case.name]
            self._blocks[case.name] += 1
            self._pacing.spend(spent_s := group.spent_s.pop(case.name))
        if last and self._pacing.is_comparison:
            together: Interleave = "steps" if can_take_turns(case, sides) else "trials"
            interleave = together if share == 1 else "launches"
            yield Block(case=case.name, index=index, interleave=interleave, duration_s=spent_s)
        if index == 0:
            yield from self._extras(case, sides)
        if last and not self._pacing.is_comparison:
            yield Finished(case=case.name)

    def _rounds(
        self, case: PlannedCase, sides: Sequence[Side], block: int, numbers: Iterable[int]
    ) -> Iterator[Trial]:
        comparing = self._pacing.is_comparison
        abreast = can_take_turns(case, sides) and (comparing or case.settings.measure.turns)
        # The warm-up has collected start-up's garbage. What comes later is the engine's cost.
        jobs = [job(case, side) | {"collect_garbage": not comparing} for side in sides]
        for number, order in zip(numbers, self._pacing.orders(len(sides)), strict=False):
            name = f"round {number + 1}/{case.settings.measure.repeats}"
            if abreast and not comparing:
                self._progress.announce(f"{name} in turns: {case.name}")
            replies = in_turns(case, sides, jobs, order) if abreast else []
            for place in order:
                side = sides[place]
                if not (abreast or comparing):
                    self._progress.announce(f"{name}: {side.launch.target}")
                reply = (
                    replies[place] if replies else side.worker.trial(jobs[place], self._progress)
                )
                trial = as_trial(case, side, reply, block, number)
                # A candidate's wrong count is a finding, and not all servers can be held to one.
                is_held = not (side.target.spec.is_server or (comparing and side.target.position))
                if is_held and (wrong := trial.wrong_length(case.workload)):
                    raise side.worker.failures.wrong_length(*wrong)
                yield trial  # what a server answered before it gave out is kept
                if trial.fatal:
                    raise side.worker.failures.gave_out(trial.fatal)

    def _extras(self, case: PlannedCase, sides: Sequence[Side]) -> Iterator[Record]:
        comparing = self._pacing.is_comparison
        if self._traces:
            self._progress.announce(f"profiling {case.name}")
            stem = self._traces / file_stem(self._plan.cases.index(case), case.name)
            yield from (profiles if comparing else traces)(case, sides, stem)
        for side in sides if self._reruns else ():
            work = job(case, side) | {"collect_garbage": False}
            durations = [side.worker.trial(work)["duration_s"] for _ in range(self._reruns)]
            self.reruns[case.name, side.target.position] = durations
        searches = case is self._plan.cases[-1] and case.settings.capacity.search and not comparing
        for side in sides if searches else ():
            seconds = self._pacing.allowance(case, 0)[0] / len(self._plan.targets)
            busiest = self._busiest[side.launch.target]
            yield from search_capacity(case, side, busiest, seconds, self._progress)

    def _note(self, trial: Trial) -> None:
        trials = (self._busiest.get(trial.target, trial), trial)
        self._busiest[trial.target] = max(trials, key=lambda t: t.metrics["request_throughput"])


def _skip(case: PlannedCase, sides: Sequence[Side]) -> Skip | None:
    for launch in (side.launch for side in sides):
        if lacking := sorted(case.settings.sampling.needs() - set(launch.features)):
            reason = f"{launch.target} has no {' or '.join(lacking)}"
            return Skip(case=case.name, target=launch.target, reason=reason)
    return None
