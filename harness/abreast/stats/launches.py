"""What a comparison's launches have shown, and how much launches usually differ on a runner."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

from scipy.special import chdtri

# What an interval takes the noise between launches from. docs/gate.md has each one's assumption.
Basis = Literal["launches", "remembered", "fresh", "exact"]

FRESH_CEILING = 0.06
SAFETY = 3  # the truth may be so many times an estimate of the noise between launches
QUIET = 0.003  # the noise between launches to reckon with until more is known
_LEAST_FREEDOM = 4
_MANY_TURNS = 200  # make one round as steady as a block of short ones
_NOISIER_ROUNDS = 2  # times the usual
_NOISIER_LAUNCHES = 0.05  # the chance that launches as noisy as usual seem noisier


class Usual(NamedTuple):
    """Standard deviations of log ratios, from earlier comparisons."""

    launches: float  # beyond what their rounds explain
    rounds: float


@dataclass(frozen=True)
class Launches:
    """The evidence on one metric."""

    ratios: Sequence[float]  # the speed-up on each launch
    rounds: Sequence[int] = ()  # on each launch
    round_noise: float | None = None  # None unless some launch had two rounds
    in_turns: bool = False
    usual: Usual | None = None
    turns: int = 0  # the fewest in a trial
    is_count: bool = False  # and not a time

    @property
    def is_exact(self) -> bool:
        """Whether it is a count that is equal on both sides, or the same in several launches."""
        return (
            self.is_count
            and len(set(self.ratios)) == 1
            and (self.ratios[0] == 1 or len(self.ratios) > 1)
        )

    @cached_property
    def middle(self) -> float:
        """The mean of the log ratios."""
        return fmean([math.log(ratio) for ratio in self.ratios])

    @cached_property
    def deviation(self) -> float:
        """The standard deviation of two or more log ratios."""
        middle = self.middle
        squares = math.fsum([(math.log(ratio) - middle) ** 2 for ratio in self.ratios])
        return math.sqrt(squares / (len(self.ratios) - 1))

    @cached_property
    def of_rounds(self) -> float:
        """The deviation that the rounds alone would give."""
        noise = self.round_noise
        return noise * math.sqrt(fmean([1 / count for count in self.rounds])) if noise else 0

    @property
    def has_ceiling(self) -> bool:
        """Without turns, or with short rounds of unknown scatter, noise could be of any size."""
        return self.in_turns and (self.round_noise is not None or self.turns >= _MANY_TURNS)

    @property
    def usually(self) -> float:
        """The usual noise between launches, with that of their one round if it is not measured."""
        launches, rounds = self.usual or (0, 0)
        return math.hypot(launches, rounds) if self.round_noise is None else launches

    @cached_property
    def is_as_usual(self) -> bool:
        """Whether there is a usual noise, and neither rounds nor launches clearly exceed it."""
        if not self.usual or (self.round_noise or 0) > _NOISIER_ROUNDS * self.usual.rounds:
            return False
        if not (freedom := len(self.ratios) - 1):
            return True
        expected = self.usually**2 + self.of_rounds**2
        return bool(freedom * self.deviation**2 <= chdtri(freedom, _NOISIER_LAUNCHES) * expected)

    def ceiling(self) -> tuple[float, Basis]:
        """Returns the most that the noise between launches is taken to be, and on what basis."""
        if self.is_as_usual:
            return SAFETY * self.usually, "remembered"
        seen = self.deviation if len(self.ratios) > 1 else 0
        return max(FRESH_CEILING, SAFETY * self.usually, SAFETY * seen), "fresh"


def usual_noise(comparisons: Sequence[Launches]) -> Usual | None:
    """Pools comparisons of two or more launches. None if they are too few to go by.

    The noise between launches is never taken as less than they could have told from none.
    """
    if sum(len(each.ratios) - 1 for each in comparisons) < _LEAST_FREEDOM:
        return None
    # Short blocks say little of it, since their rounds drown it.
    weights = [(len(c.ratios) - 1) / (QUIET**2 + c.of_rounds**2) ** 2 for c in comparisons]
    excesses = (each.deviation**2 - each.of_rounds**2 for each in comparisons)
    excess = sum(map(operator.mul, excesses, weights)) / sum(weights)
    rounds = fmean([(each.round_noise or 0) ** 2 for each in comparisons])
    return Usual(math.sqrt(max(excess, math.sqrt(2 / sum(weights)))), math.sqrt(rounds))
