"""What differs between the schedules of `run` and `compare`: order, and the length of a block."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from abreast.measure.passes import balanced_orders
from abreast.plan.cases import PlannedCase
from abreast.results.records import Block, Finished

# A block lasts about as long as its launch took, so that neither part of the cost dwarfs the other.
_SHORTEST_BLOCK_S, _LONGEST_BLOCK_S = 1.0, 15.0


class Pacing(Protocol):
    """The choices that a schedule leaves to its command."""

    is_comparison: bool

    def orders(self, count: int) -> Iterator[Sequence[int]]:
        """Yields the order of so many targets, for one launch or round after another."""

    def allowance(self, case: PlannedCase, launch_s: float) -> tuple[float, int | None]:
        """Returns the most seconds and the most rounds for a block of all targets."""

    def close(self, block: Block) -> Block | Finished:
        """Returns the record that ends a block."""


class FixedRounds:
    """One launch, and a set number of rounds within each case's share of what is left."""

    is_comparison = False

    def __init__(self, cases: Sequence[PlannedCase]) -> None:
        self._left_s = cases[0].settings.budget or math.inf
        self._shares = len(cases) + cases[-1].settings.capacity.search

    def orders(self, count: int) -> Iterator[Sequence[int]]:
        return itertools.cycle([range(count), range(count)[::-1]])  # so a drift favours no target

    def allowance(self, case: PlannedCase, launch_s: float) -> tuple[float, int | None]:
        return self._left_s / max(1, self._shares), case.settings.measure.repeats

    def close(self, block: Block) -> Block | Finished:
        self._left_s, self._shares = self._left_s - block.duration_s, self._shares - 1
        return Finished(case=block.case)


@dataclass
class FreshLaunches:
    """Launch after launch, each with a short block of rounds in random order."""

    longest_block_s: float
    is_comparison = True

    def orders(self, count: int) -> Iterator[Sequence[int]]:
        return balanced_orders() if count == 2 else itertools.repeat(range(count))

    def allowance(self, case: PlannedCase, launch_s: float) -> tuple[float, int | None]:
        usual = min(max(launch_s, _SHORTEST_BLOCK_S), _LONGEST_BLOCK_S)
        return min(case.settings.gate.block or usual, self.longest_block_s), None

    def close(self, block: Block) -> Block | Finished:
        return block  # the stopping rule holds a comparison to its budget


def rounds_within(seconds: float, most: int | None) -> Iterator[int]:
    """Yields the numbers of rounds. None but the first starts if it would overrun."""
    began = time.perf_counter()
    for index in itertools.islice(itertools.count(), most):
        if index and (time.perf_counter() - began) * (index + 1) / index > seconds:
            return
        yield index
