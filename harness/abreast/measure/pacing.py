"""What differs between the schedules of `run` and `compare`: order, and the length of a block."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from abreast.analysis.blocks import next_block
from abreast.analysis.stopping import Standing, rule_of, standings_of
from abreast.measure.passes import balanced_orders
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.records import Block, Finished
from abreast.results.result import Result
from abreast.system.stopwatch import awake_s

# A comparison's first block only finds the cost and the noise of a round, and any large change.
_SHORTEST_FIRST_S, _LONGEST_FIRST_S = 1.0, 15.0
_ENOUGH_ROUNDS = 3
# Rounds that come faster than this would fill a result, and a report could not hold it in memory.
_SHORTEST_ROUND_S, _UNPACED_ROUNDS = 0.015, 50
_MOST_LAUNCHES = 5  # of each configuration in a run
# Forks of one process share its bias, which docs/figures.md shows to be small against this.
_LEAST_MARGIN_FOR_FORKS = 0.1


class Allowance(NamedTuple):
    """What a block of all targets may take."""

    seconds: float
    rounds: int | None = None
    enough_s: float = math.inf  # at which it ends, once it has a few rounds

    def numbers(self, share: float = 1) -> Iterator[int]:
        """Yields the rounds of a share of the targets. None but the first starts to overrun."""
        began = awake_s()
        for index in itertools.islice(itertools.count(), self.rounds):
            most_s = self.seconds if index < _ENOUGH_ROUNDS else min(self.seconds, self.enough_s)
            if index and (awake_s() - began) * (index + 1) / index > most_s * share:
                return
            if index > _UNPACED_ROUNDS:
                time.sleep(
                    max(0, began + (index - _UNPACED_ROUNDS) * _SHORTEST_ROUND_S - awake_s())
                )
            yield index


class Pacing(Protocol):
    """The choices that a schedule leaves to its command."""

    is_comparison: bool

    def orders(self, count: int) -> Iterator[Sequence[int]]:
        """Yields the order of so many targets, for one launch or round after another."""

    def allowance(self, case: Scenario, launch_s: float) -> Allowance:
        """Returns that of a case's next block, whose part of the launch took so long."""

    def may_share_imports(self, cases: Collection[str]) -> bool:
        """Returns whether these cases may be timed in forks of processes that were used before."""

    def close(self, block: Block) -> Block | Finished:
        """Returns the record that ends a block."""


class FixedRounds:
    """A set number of rounds, within each block's share of what is left of the budget."""

    is_comparison = False

    def __init__(self, plan: Plan, result: Result, rivals: Set[str]) -> None:
        """A case has one block. Each of the `rivals` has several, on launches of their own."""
        self._result, self._done = result, Counter(block.case for block in result.blocks)
        self._rounds: dict[str, list[int]] = {}  # of each block
        for case in plan.cases:
            repeats = case.settings.measure.repeats
            blocks = min(repeats, _MOST_LAUNCHES) if case.name in rivals else 1
            self._rounds[case.name] = [len(range(n, repeats, blocks)) for n in range(blocks)]
        self._left_s = plan.suite.settings.budget or math.inf
        self._shares = sum(len(self.rounds_left(case.name)) for case in plan.cases)
        self._shares += plan.cases[-1].settings.capacity.search

    def rounds_left(self, case: str) -> list[int]:
        """Returns the rounds of each block that a case has still to run."""
        return [] if case in self._result.finished else self._rounds[case][self._done[case] :]

    def passes(self) -> Iterator[list[str]]:
        """Yields the cases of one pass after another, as the result grows."""
        for number in range(max(map(len, self._rounds.values()))):
            yield [c for c in self._rounds if self._done[c] == number and self.rounds_left(c)]

    def orders(self, count: int) -> Iterator[Sequence[int]]:
        return itertools.cycle([range(count), range(count)[::-1]])  # so a drift favours no target

    def allowance(self, case: Scenario, launch_s: float) -> Allowance:
        rounds = next(iter(self.rounds_left(case.name)), None)
        return Allowance(self._left_s / max(1, self._shares), rounds)

    def may_share_imports(self, cases: Collection[str]) -> bool:
        return False

    def close(self, block: Block) -> Block | Finished:
        self._left_s, self._shares = self._left_s - block.duration_s, self._shares - 1
        self._done[block.case] += 1
        return block if self.rounds_left(block.case) else Finished(case=block.case)


@dataclass
class FreshLaunches:
    """Launch after launch, each with a block of rounds in random order."""

    results: Mapping[str, Result]  # of each case, as they grow
    time_left_s: Callable[[], float] = lambda: math.inf
    start_alike: bool = False  # the sides are known to run the same code as they start, on a CPU
    is_comparison = True

    def __post_init__(self) -> None:
        self._time_s = self.time_left_s()
        self._standings: dict[tuple[int, int], dict[str, Standing]] = {}

    def orders(self, count: int) -> Iterator[Sequence[int]]:
        return balanced_orders() if count == 2 else itertools.repeat(range(count))

    def allowance(self, case: Scenario, launch_s: float) -> Allowance:
        rule = rule_of(result := self.results[case.name])
        # Once for a launch: that shares what is left evenly, and a matrix may be large.
        if (launch := (id(result), len(result.launches))) not in self._standings:
            self._standings = {launch: standings_of(result, result.summary)}
        longest_s = replace(rule, budget_s=min(rule.budget_s, self._time_s)).longest_block_s
        longest_s *= self._standings[launch][case.name].weight
        if asked_s := case.settings.gate.block:
            return Allowance(min(asked_s, longest_s))
        if size := next_block(
            rule, self._standings[launch], case.name, launch_s, self.time_left_s()
        ):
            return Allowance(*size)
        first_s = min(max(launch_s / 3, _SHORTEST_FIRST_S), _LONGEST_FIRST_S)
        return Allowance(longest_s, enough_s=first_s)

    def may_share_imports(self, cases: Collection[str]) -> bool:
        margins = (self.results[name].case(name).settings.margin for name in cases)
        is_timed = any(self.results[name].can.is_timed for name in cases)
        # Until the first trial, the survey's import is as fresh as a new one.
        is_first = not any(self.results[name].trials for name in cases)
        is_wide = min(margins, default=0) >= _LEAST_MARGIN_FOR_FORKS
        return not is_timed or (self.start_alike and (is_first or is_wide))

    def close(self, block: Block) -> Block | Finished:
        return block  # the stopping rule holds a comparison to its budget
