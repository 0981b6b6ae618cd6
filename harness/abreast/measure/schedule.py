"""The order of all timed work: launch the targets, warm up, and run a block of each case."""

import math
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from abreast.errors import AbreastError, BadInput, Crashed, MeasurementFailed, OutOfMemory
from abreast.measure import passes
from abreast.measure.capacity import search_capacity
from abreast.measure.pacing import Allowance, Pacing
from abreast.plan.devices import on_half
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.records import Block, Interleave, Notice, Record, Trial
from abreast.results.result import Result
from abreast.results.survey import Skip
from abreast.system import machine
from abreast.system.paths import portable
from abreast.system.stopwatch import awake_s
from abreast.targets.handle import Start
from abreast.targets.launcher import Launcher, Side, file_stem, same_code
from abreast.targets.syntax import Target

_APART = (
    "The engines do not fit in memory together, so each ran alone, which cancels far less noise."
)
_STARVED = (
    "Half of the device's memory gives an engine too small a KV cache, so each ran alone, which "
    "cancels far less noise."
)
_ASLEEP = (
    "The servers do not fit in memory together, so each slept during the other's trials, which "
    "cancels less noise than turns do."
)


class _NoRoom(Exception):
    """The targets turn out not to fit together. The message is the warning."""


@dataclass
class _Group:
    """Cases that share their launches."""

    cases: list[Scenario]
    orders: Iterator[Sequence[int]]  # in which the targets start
    fits: bool | None = None  # all targets at once; None until that is known
    sleeps: bool = False  # each target frees the device between its trials, so that they fit
    launches: int = 0
    cold: set[str] = field(default_factory=set)  # the targets whose first start must not count
    todo: list[Scenario] = field(default_factory=list)
    # Of a block whose targets run one at a time: the first one's rounds, and the time so far.
    rounds: dict[str, int] = field(default_factory=dict)
    spent_s: dict[str, float] = field(default_factory=dict)

    @property
    def first(self) -> Scenario:
        """The case that stands for all, in whatever they share."""
        return self.cases[0]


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
        optional: Collection[str] = (),
    ) -> None:
        """A case's first block is followed by a profile in `traces`, and by so many `reruns`.

        An `optional` case is skipped if its engine has never started and does not start now.
        """
        self._optional = optional
        self._plan, self._launcher, self._pacing = plan, launcher, pacing
        self._traces, self._reruns, self._progress = traces, reruns, launcher.progress
        # What a side cannot run may be what keeps it from starting, so no launch is sized for it.
        lost = {skip.case for skip in earlier.skips if not skip.by_choice}
        groups = replace(
            plan, cases=[case for case in plan.cases if case.name not in lost]
        ).groups()
        self._groups = [_Group(cases, pacing.orders(len(plan.targets))) for cases in groups]
        for group in self._groups if pacing.is_comparison else ():
            if plan.starts_untimed_first(group.cases, earlier):
                group.cold = {target.name for target in plan.targets}
        self.under_way: list[Scenario] = []  # the cases that a failure would be of
        self._blocks = Counter(block.case for block in earlier.blocks)
        # Only sides that were loaded together have a usual noise.
        self._have_fitted = {noise.case for noise in earlier.usual_noise}
        self._shares_imports = False  # with the earlier launches
        self._busiest: dict[str, Trial] = {}
        # By case and position: the seconds of trials run back to back, as usual practice does.
        self.reruns: dict[tuple[str, int], list[float]] = {}
        for trial in earlier.trials:
            self._note(trial)

    def measure(self, wanted: Collection[str], backwards: bool = False) -> Iterator[Record]:
        """Launches every target afresh, and runs one block of each case named."""
        step = -1 if backwards else 1
        self._shares_imports = self._pacing.may_share_imports(wanted)
        if not self._shares_imports:
            self._launcher.origins.renew()
        for group in self._groups[::step]:
            group.todo = [case for case in group.cases[::step] if case.name in wanted]
            if not group.todo:
                continue
            targets = [self._plan.targets[place] for place in next(group.orders)]
            # The same on all sides, so that it cancels; new each time, so that none is favoured.
            seed = random.randrange(1, 2**32)
            asked_apart = group.first.settings.gate.interleave == "launches"
            if len(targets) == 1 or (asked_apart and self._pacing.is_comparison):
                group.fits = len(targets) == 1
            elif group.fits is None and not self._plan.fits_together(group.first):
                group.fits = False
                yield Notice(text=_APART)
            if group.fits is not False:
                yield from self._together(group, targets, seed)
            for target in targets if group.fits is False else ():
                if group.todo:
                    yield from self._launch(group, [target], seed, last=target is targets[-1])

    def _together(self, group: _Group, targets: Sequence[Target], seed: int) -> Iterator[Record]:
        """If the targets do not fit, it tries them asleep, and else leaves them to run apart."""
        try:
            yield from self._launch(group, targets, seed)
            if group.sleeps:
                yield Notice(text=_ASLEEP)
        except _NoRoom as error:
            if not group.sleeps and machine.gpus() and all(each.spec.sleeps for each in targets):
                group.sleeps = True
                yield from self._together(group, targets, seed)
                return
            group.fits = group.sleeps = False
            yield Notice(text=str(error))

    def _starts(self, group: _Group, targets: Sequence[Target], seed: int) -> Iterator[Start]:
        group.launches += 1
        forks = self._shares_imports and group.first.settings.has_stand_in
        for target in targets:
            start = self._plan.start(target, group.cases, 1 if group.sleeps else len(targets), seed)
            if (devices := group.first.settings.gate.devices) and len(targets) == 2:
                start = on_half(start, devices, (target.position + group.launches) % 2)
            yield start._replace(setup=replace(start.setup, sleeps=group.sleeps, forks=forks))

    def _launch(
        self, group: _Group, targets: Sequence[Target], seed: int, last: bool = True
    ) -> Iterator[Record]:
        """Starts these targets and runs their blocks. With `last`, no other has still to."""
        began, names = awake_s(), " and ".join(t.label or t.name for t in targets)
        self._progress.announce(f"launch {self._blocks[group.todo[0].name] + 1}: starting {names}")
        starts, self.under_way = list(self._starts(group, targets, seed)), group.todo[:]
        fits = group.fits or any(case.name in self._have_fitted for case in group.cases)
        fits = fits or self._plan.has_ample_room(group.first)
        try:
            with self._finding_room(group, []):
                self._fill_caches(group, starts)
                hash_seed = seed if self._pacing.is_comparison else None
                sides = self._launcher.launch(starts, hash_seed, fits, self._shares_imports)
        except (BadInput, MeasurementFailed) as error:
            if any(c.name not in self._optional or self._blocks[c.name] for c in group.cases):
                raise
            yield from _not_started(group.todo, targets[0], error)
            return
        if group.fits is None and (shortage := next(_shortages(group.cases, sides), None)):
            self._launcher.stop([side.worker for side in sides])
            raise _NoRoom(f"{_STARVED} {shortage}")
        yield from (launches := [side.launch for side in sides])
        yield from same_code(self._plan.targets, launches)
        sides.sort(key=lambda side: side.target.position)
        launch_s, warmed, sharing = 0.0, None, len(group.todo)
        for case in group.todo[:]:
            self.under_way = [case]
            if skips := list(passes.lacking(case, sides)):
                group.todo.remove(case)
                yield from skips if self._pacing.is_comparison else skips[:1]
                continue
            work = replace(passes.warm_up_job(case, sides[0]), slowdown={})
            if passes.has_warm_up(case) and (work != warmed or case.wants_prefix_cache):
                with self._finding_room(group, sides):
                    warmups, warmed = [passes.warm_up(case, side) for side in sides], work
                yield from warmups
            launch_s = launch_s or (awake_s() - began) / sharing
            yield from self._block(group, case, sides, launch_s, last)
        self._launcher.stop([side.worker for side in sides])
        group.fits = group.fits is not False

    def _fill_caches(self, group: _Group, starts: Sequence[Start]) -> None:
        """A baseline that has run before would otherwise start several times as fast."""
        for start in (each for each in starts if each.target.name in group.cold):
            name = start.target.label or start.target.name
            self._progress.announce(f"starting {name} once, so that compiling is not timed")
            self._launcher.stop([self._launcher.relaunch(start).worker])
            group.cold.remove(start.target.name)

    @contextmanager
    def _finding_room(self, group: _Group, sides: Sequence[Side]) -> Iterator[None]:
        try:
            yield
        except (OutOfMemory, BadInput, Crashed) as error:
            # A build or a platform with no sleep mode refuses it as it starts.
            if group.fits is not None or not (group.sleeps or isinstance(error, OutOfMemory)):
                raise
            self._launcher.stop([side.worker for side in sides])
            raise _NoRoom(f"{_APART} With both loaded: {error}") from None

    def _block(
        self, group: _Group, case: Scenario, sides: Sequence[Side], launch_s: float, last: bool
    ) -> Iterator[Record]:
        share, index = len(sides) / len(self._plan.targets), self._blocks[case.name]
        allowance = self._pacing.allowance(case, launch_s / share)
        if case.name in group.rounds:
            allowance = Allowance(math.inf, group.rounds[case.name])
        self._progress.announce(f"measuring {case.name}")
        began = awake_s()
        for trial in self._rounds(case, sides, index, allowance.numbers(share)):
            group.rounds[case.name] = trial.round + 1
            self._note(trial)
            yield trial
        group.spent_s[case.name] = group.spent_s.get(case.name, 0) + awake_s() - began
        if index == 0:
            yield from self._extras(case, sides)
        if last:
            group.todo.remove(case)
            del group.rounds[case.name]
            self._blocks[case.name] += 1
            together: Interleave = "steps" if passes.can_take_turns(case, sides) else "trials"
            together = "devices" if passes.are_apart(case, sides) else together
            how, spent_s = together if share == 1 else "launches", group.spent_s.pop(case.name)
            block = Block(case=case.name, index=index, interleave=how, duration_s=spent_s)
            yield self._pacing.close(block)

    def _rounds(
        self, case: Scenario, sides: Sequence[Side], block: int, numbers: Iterable[int]
    ) -> Iterator[Trial]:
        comparing, progress = self._pacing.is_comparison, self._progress
        abreast = passes.can_take_turns(case, sides) and (
            comparing or passes.wants_turns(case, sides)
        )
        # Once, a log goes as it is. Any later pass would find the first in a server's cache.
        is_fresh = not block and case is self._plan.main and not self._plan.shares_a_server
        for number, order in zip(numbers, self._pacing.orders(len(sides)), strict=False):
            if number < 2:
                made = (passes.job(case, s, is_salted=bool(number) or not is_fresh) for s in sides)
                # The warm-up has collected start-up's garbage. Any later is the engine's cost.
                jobs = [replace(each, collect_garbage=not comparing) for each in made]
            progress.begin_round(f"{case.name}: round {number + 1}")
            replies = passes.in_turns(case, sides, jobs, order, comparing) if abreast else []
            if passes.are_apart(case, sides):
                pending = {place: sides[place].worker.trial_ahead(jobs[place]) for place in order}
                replies = [pending[place]() for place in sorted(pending)]
            for place in order:
                side = sides[place]
                reply = replies[place] if replies else side.worker.trial(jobs[place], progress)
                trial = passes.as_trial(case, side, reply, block, number)
                # A candidate's wrong count is a finding, and not all servers can be held to one.
                is_held = side.can.steps_when_told and not (comparing and side.target.position)
                if is_held and (wrong := trial.wrong_length(case.workload)):
                    raise side.worker.failures.wrong_length(*wrong)
                yield trial  # what a server answered before it gave out is kept
                if trial.fatal:
                    raise passes.failure_in(reply, side)

    def _extras(self, case: Scenario, sides: Sequence[Side]) -> Iterator[Record]:
        comparing = self._pacing.is_comparison
        if self._traces:
            self._progress.announce(f"profiling {case.name}")
            stem = self._traces / file_stem(self._plan.cases.index(case), case.name)
            yield from (passes.profiles if comparing else passes.traces)(case, sides, stem)
        for side in sides if self._reruns else ():
            work = replace(passes.job(case, side), collect_garbage=False)
            durations = [side.worker.trial(work)["duration_s"] for _ in range(self._reruns)]
            self.reruns[case.name, side.target.position] = durations
        searches = case is self._plan.cases[-1] and case.settings.capacity.search and not comparing
        for side in sides if searches else ():
            seconds = self._pacing.allowance(case, 0).seconds / len(self._plan.targets)
            busiest = self._busiest[side.launch.target]
            yield from search_capacity(case, side, busiest, seconds, self._progress)

    def _note(self, trial: Trial) -> None:
        trials = (self._busiest.get(trial.target, trial), trial)
        self._busiest[trial.target] = max(trials, key=lambda t: t.metrics["request_throughput"])


def _not_started(cases: Sequence[Scenario], target: Target, error: AbreastError) -> list[Skip]:
    reason = str(error).removesuffix(".") + (f" (see {portable(error.log)})" if error.log else "")
    return [Skip(case=case.name, target=target.name, reason=reason) for case in cases]


def _shortages(cases: Sequence[Scenario], sides: Sequence[Side]) -> Iterator[str]:
    """Yields a sentence for each engine that sharing has left with too small a KV cache."""
    for launch in (side.launch for side in sides if side.launch.cache_is_rationed):
        needed = max(case.tokens_at_once(launch.settings.get("max_num_seqs")) for case in cases)
        if (held := launch.kv_capacity_tokens) and held < needed:
            yield (
                f"With both loaded, the KV cache of {launch.target} held {held:,} tokens, and the "
                f"workload takes up to {needed:,}."
            )
