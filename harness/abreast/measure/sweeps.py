"""The order of work in a comparison: launch both sides afresh, run a block of each case, repeat."""

import random
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from abreast.errors import OutOfMemory
from abreast.measure import blocks
from abreast.measure.hotspots import profile
from abreast.measure.jobs import skip_of, warm_up
from abreast.measure.lineup import Lineup, Side, file_stem
from abreast.measure.turns import balanced_orders
from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results.records import Block, Notice, Record, Skip

# A block lasts about as long as its launch took, so that neither part of the cost dwarfs the other.
_SHORTEST_BLOCK_S, _LONGEST_BLOCK_S = 1.0, 15.0

Visit = Callable[[PlannedCase, Side], None]


class Sweeps:
    """`visit` gets each side after a case's first block, for measurements of the caller's own."""

    def __init__(
        self,
        targets: Sequence[PlannedTarget],
        cases: Sequence[PlannedCase],
        *,
        logs: Path,
        announce: Callable[[str], None],
        profiles: Path | None = None,
        visit: Visit | None = None,
        launched: int = 0,
        closed: Sequence[Block] = (),
    ) -> None:
        self._lineup = Lineup(targets, logs, launched)
        self._groups = list(self._lineup.groups(cases))
        self._stems = {case.name: file_stem(index, case.name) for index, case in enumerate(cases)}
        self._announce, self._profiles, self._visit = announce, profiles, visit
        self._orders = [balanced_orders() for _ in self._groups]
        self._fits = [
            False if group[0].settings.gate.interleave == "launches" else None
            for group in self._groups
        ]
        self._blocks = Counter(block.case for block in closed)

    def sweep(self, longest_s: Mapping[str, float]) -> Generator[Record, None, None]:
        """A block of each case named, of at most so many seconds."""
        for index, group in enumerate(self._groups):
            if not any(case.name in longest_s for case in group):
                continue
            order = next(self._orders[index])
            # The same on both sides, so that it cancels; new each time, so that none is favoured.
            hash_seed = random.randrange(1, 2**32)
            if self._fits[index] is not False:
                yield from self._together(index, order, hash_seed, longest_s)
            if self._fits[index] is False:
                yield from self._apart(group, order, hash_seed, longest_s)
            self._blocks.update(case.name for case in group if case.name in longest_s)

    def _together(
        self, index: int, order: tuple[int, int], hash_seed: int, longest_s: Mapping[str, float]
    ) -> Iterator[Record]:
        group = self._groups[index]
        cases = [case for case in group if case.name in longest_s]
        with ExitStack() as closing:
            began = time.perf_counter()
            try:
                self._announce(f"launch {self._blocks[cases[0].name] + 1}: starting both sides")
                sides = self._lineup.launch_together(
                    order, group, closing, hash_seed, known_to_fit=bool(self._fits[index])
                )
                skips, cases = _split(cases, sides)
                started = [*(side.launch for side in sides), *skips, *self._warm_up(cases, sides)]
            except OutOfMemory as error:
                if self._fits[index]:
                    raise
                self._fits[index] = False
                yield Notice(text=_does_not_fit(error))
                return
            self._fits[index] = True
            launch_s = time.perf_counter() - began
            yield from started
            sides.sort(key=lambda side: side.position)
            for case in cases:
                block = self._blocks[case.name]
                self._announce(f"launch {block + 1}: measuring {case.name}")
                began = time.perf_counter()
                seconds = _block_s(case, launch_s, longest_s)
                yield from blocks.both_loaded(case, sides, block, seconds)
                spent = time.perf_counter() - began
                interleave = blocks.interleave(case, sides)
                yield Block(case=case.name, index=block, interleave=interleave, duration_s=spent)
                yield from self._extras(case, sides)

    def _apart(
        self,
        group: list[PlannedCase],
        order: tuple[int, int],
        hash_seed: int,
        longest_s: Mapping[str, float],
    ) -> Iterator[Record]:
        cases = [case for case in group if case.name in longest_s]
        launch = self._blocks[cases[0].name] + 1
        rounds: dict[str, int] = {}
        spent = dict.fromkeys(longest_s, 0.0)
        for position in order:
            with ExitStack() as closing:
                began = time.perf_counter()
                self._announce(f"launch {launch}: one side alone")
                [side] = self._lineup.launch_together([position], group, closing, hash_seed)
                skips, cases = _split(cases, [side])
                yield side.launch
                yield from skips
                yield from self._warm_up(cases, [side])
                launch_s = time.perf_counter() - began
                for case in cases:
                    block, done = self._blocks[case.name], rounds.get(case.name)
                    began = time.perf_counter()
                    seconds = _block_s(case, 2 * launch_s, longest_s)
                    for trial in blocks.alone(case, side, block, seconds, done):
                        rounds[case.name] = trial.round + 1
                        yield trial
                    spent[case.name] += time.perf_counter() - began
                    if done:
                        yield Block(
                            case=case.name,
                            index=block,
                            interleave="launches",
                            duration_s=spent[case.name],
                        )
                    yield from self._extras(case, [side])

    def _warm_up(self, cases: Sequence[PlannedCase], sides: Sequence[Side]) -> Iterator[Record]:
        unlike = {(case.workload.digest, case.settings.sampling): case for case in cases}
        for case in unlike.values():
            if case.settings.measure.warmup_tokens:
                yield from (warm_up(case, side) for side in sides)

    def _extras(self, case: PlannedCase, sides: Sequence[Side]) -> Iterator[Record]:
        if self._blocks[case.name]:
            return
        if self._profiles:
            self._announce(f"profiling {case.name}")
            yield from profile(case, sides, self._profiles / self._stems[case.name])
        if self._visit:
            for side in sides:
                self._visit(case, side)


def _split(cases: list[PlannedCase], sides: list[Side]) -> tuple[list[Skip], list[PlannedCase]]:
    skips = {case.name: skip for case in cases if (skip := skip_of(case, sides))}
    return list(skips.values()), [case for case in cases if case.name not in skips]


def _block_s(case: PlannedCase, launch_s: float, longest_s: Mapping[str, float]) -> float:
    usual = min(max(launch_s, _SHORTEST_BLOCK_S), _LONGEST_BLOCK_S)
    return min(case.settings.gate.block or usual, longest_s[case.name])


def _does_not_fit(error: OutOfMemory) -> str:
    return (
        "Two engines do not fit in memory, so they were launched in alternation, which cancels "
        f"far less noise. With both loaded: {error}"
    )
