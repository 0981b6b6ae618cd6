"""The order of work: start, warm up, then rounds in which every target runs once."""

import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from abreast.measure.blocks import one_round, rounds_within
from abreast.measure.capacity import search
from abreast.measure.jobs import (
    PROFILE_TOKENS,
    as_trial,
    checked,
    identity,
    job,
    skip_of,
    warm_up,
)
from abreast.measure.lineup import Lineup, Side, file_stem, trace_path
from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results.records import Finished, Notice, Profile, Record, Trial, Warmup
from abreast.system.paths import portable


class Progress(Protocol):
    def announce(self, activity: str) -> None: ...

    def advance(self, tokens: int) -> None:
        """The running trial has generated this many tokens so far."""


def measure(
    targets: Sequence[PlannedTarget],
    cases: Sequence[PlannedCase],
    logs: Path,
    profiles: Path | None,
    progress: Progress,
    launched: int = 0,
) -> Generator[Record, None, None]:
    """Yields each record as it is made, while every engine is stopped."""
    lineup = Lineup(targets, logs, launched)
    rounds = _Rounds(cases, len(targets), profiles, progress)
    everyone = range(len(targets))
    for group in lineup.groups(cases):
        shifts: list[Sequence[int]] = [everyone]
        if not lineup.fit_together(group[0]):
            shifts = [[position] for position in everyone]
            yield Notice(
                text=f"The engines do not fit in memory together with {group[0].checkpoint.name}, "
                "so each ran its rounds alone; that interval leaves out the machine's drift."
            )
        for positions in shifts:
            with ExitStack() as closing:
                sides = []
                for side in lineup.launch(positions, group, closing, progress.announce):
                    sides.append(side)
                    yield side.launch
                for case in group:
                    yield from rounds.of(case, sides)
                    if positions is shifts[-1]:
                        yield Finished(case=case.name)


class _Rounds:
    """Shares the budget out among the cases, and the search for capacity that follows them."""

    def __init__(
        self, cases: Sequence[PlannedCase], targets: int, profiles: Path | None, progress: Progress
    ) -> None:
        self._stems = {case.name: file_stem(place, case.name) for place, case in enumerate(cases)}
        self._profiles, self._progress = profiles, progress
        self._searched = cases[-1] if cases[-1].settings.capacity.search else None
        self._left_s = cases[0].settings.budget or float("inf")
        self._shares = (len(cases) + bool(self._searched)) * targets
        self._skipped: set[str] = set()
        self._trials: list[Trial] = []

    def of(self, case: PlannedCase, sides: list[Side]) -> Iterator[Record]:
        allowed_s = self._share(len(sides))
        if case.name not in self._skipped and (skip := skip_of(case, sides)):
            self._skipped.add(case.name)
            yield skip
        if case.name in self._skipped:
            return
        yield from _warm_up(case, sides, self._progress)
        began = time.perf_counter()
        for trial in _rounds(case, sides, allowed_s, self._progress):
            self._trials.append(trial)
            yield trial
        self._left_s -= time.perf_counter() - began
        if self._profiles:
            yield from _profile(
                case, sides, self._profiles / self._stems[case.name], self._progress
            )
        for side in sides if case is self._searched else ():
            own = (trial for trial in self._trials if trial.target == side.launch.target)
            busiest = max(own, key=lambda trial: trial.metrics["request_throughput"])
            began = time.perf_counter()
            yield from search(case, side, busiest, self._share(1), self._progress.announce)
            self._left_s -= time.perf_counter() - began

    def _share(self, count: int) -> float:
        self._shares -= count
        return self._left_s * count / (self._shares + count)


def _warm_up(case: PlannedCase, sides: list[Side], progress: Progress) -> Iterator[Warmup]:
    for side in sides if case.settings.measure.warmup_tokens else []:
        progress.announce(f"warming up {side.launch.target}")
        yield warm_up(case, side)


def _rounds(
    case: PlannedCase, sides: list[Side], allowed_s: float, progress: Progress
) -> Iterator[Trial]:
    """A round is whole or absent."""
    repeats = case.settings.measure.repeats
    jobs = [job(case, side) for side in sides]
    for index in itertools.islice(rounds_within(allowed_s), repeats):
        if case.settings.measure.turns and len(sides) == 2:
            progress.announce(f"round {index + 1}/{repeats} in turns: {case.name}")
            replies = one_round(case, sides, jobs, (1, 0) if index % 2 else (0, 1))
            for side, reply in zip(sides, replies, strict=True):
                yield from checked(case, side, as_trial(case, side, reply, round=index))
            continue
        # Reversing the order keeps a steady drift from always favouring one target.
        for side in reversed(sides) if index % 2 else sides:
            progress.announce(f"round {index + 1}/{repeats}: {side.launch.target}")
            reply = side.worker.trial(jobs[sides.index(side)], progress.advance)
            yield from checked(case, side, as_trial(case, side, reply, round=index))


def _profile(
    case: PlannedCase, sides: list[Side], stem: Path, progress: Progress
) -> Iterator[Profile]:
    for side in sides:
        progress.announce(f"profiling {side.launch.target}")
        path = trace_path(stem, side)
        side.worker.trial(job(case, side, PROFILE_TOKENS) | {"trace": str(path.absolute())})
        yield Profile(**identity(case, side), path=portable(path))
