"""An interval that may be looked at after every launch. docs/gate.md gives the argument.

Each launch of the two sides gives one ratio. At each look the interval is the narrower of
Student's, and one that rests on a ceiling for the noise between launches. Each has a share of the
error rate; the shares of all looks sum to 1, so the intervals hold together.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

from scipy.special import stdtrit

from abreast.stats.launches import Basis, Launches
from abreast.stats.ratio import SpeedVerdict

ERROR_RATE = 0.01  # in each direction
# Of Student's interval. Where launches have two modes, three agree by chance once in 64 times.
FIRST_LOOK = 4
FIRST_CAPPED_LOOK = 2  # a single launch could not show that it is an odd one
# Launches that all miss a rare pause agree closely, and would pass it. With this many engine
# steps, one that comes at random in a hundred is caught as reliably as a steady cost.
LEAST_STEPS = 1000
LEAST_CALM_STEPS = 550  # suffice if no round shows such a pause: all miss it 0.4% of the time
STEPS_TO_A_PAUSE = 100
_CAPPED_SHARE = 0.25
_MOST_LAUNCHES = 10_000
_KNOWN = 10**9  # degrees of freedom


class Interval(NamedTuple):
    """The limits of a speed-up, and what they rest on."""

    bounds: tuple[float, float]
    basis: Basis


def students_share(launches: int) -> float:
    """Returns the share of the error rate that Student's interval has at this look."""
    return (1 - _CAPPED_SHARE) * _share(launches - FIRST_LOOK + 1, half_spent=2)


def capped_share(launches: int) -> float:
    """Returns the share that the interval under a ceiling has."""
    return _CAPPED_SHARE * _share(launches - FIRST_CAPPED_LOOK + 1, half_spent=math.sqrt(2))


@lru_cache(maxsize=4096)
def _share(look: int, half_spent: float) -> float:
    before, after = (n**2 / (n**2 + half_spent**2) for n in (max(0, look - 1), max(0, look)))
    return after - before


@lru_cache(maxsize=4096)
def _quantile(freedom: float, level: float) -> float:
    return -float(stdtrit(freedom, level))


def reach(launches: int, deviation: float, family: int) -> float:
    """Returns half of Student's interval, in log ratios, for a `family` of gated figures."""
    if not (level := ERROR_RATE / family * students_share(launches)):
        return math.inf
    return _quantile(launches - 1, level) * deviation / math.sqrt(launches)


def capped_reach(
    launches: int, ceiling: float, of_rounds: float, freedom: int, family: int
) -> float:
    """Likewise under a ceiling. The rounds' part has so many degrees of freedom."""
    if not (level := ERROR_RATE / family * capped_share(launches)):
        return math.inf
    parts = _quantile(_KNOWN, level) * ceiling, _quantile(freedom or 1, level) * of_rounds
    return math.hypot(*parts) / math.sqrt(launches)


def interval(seen: Launches, family: int) -> Interval | None:
    """Returns the interval at this look, or None before the first.

    Any row of a family can raise an alarm or claim a gain, so for those they share the error rate.
    A pass takes them all, and so each may spend the whole of it on ruling out a slowdown.
    """
    if seen.is_exact:
        return Interval((seen.ratios[0], seen.ratios[0]), "exact")
    shared = _interval(seen, family)
    if not shared or family == 1 or shared.bounds[0] > 1 or not (own := _interval(seen, 1)):
        return shared
    basis = own.basis if shared.basis == "launches" else shared.basis
    return Interval((min(own.bounds[0], 1), shared.bounds[1]), basis)


def cost_interval(seen: Launches, family: int) -> Interval | None:
    """Returns a cost's interval. The family shares the error rate until a rise is certain.

    An unchanged engine seldom gets that far, so the size of the rise may then take the whole rate.
    """
    shared = interval(seen, family)
    return interval(seen, 1) if shared and shared.bounds[1] < 1 else shared


def _interval(seen: Launches, family: int) -> Interval | None:
    if (count := len(seen.ratios)) < FIRST_CAPPED_LOOK:
        return None
    halves: dict[Basis, float] = {"launches": reach(count, seen.deviation, family)}
    if seen.has_ceiling:
        (ceiling, basis), freedom = seen.ceiling(), sum(seen.rounds) - count
        halves[basis] = capped_reach(count, ceiling, seen.of_rounds, freedom, family)
    basis = min(halves, key=halves.__getitem__)
    if (half := halves[basis]) == math.inf:
        return None
    # Past this a bound says nothing, and soon overflows.
    low, high = max(seen.middle - half, -20), min(seen.middle + half, 20)
    return Interval((math.exp(low), math.exp(high)), basis)


def clears(bounds: tuple[float, float] | None, margin: float) -> bool:
    """Returns whether a slowdown of the margin is ruled out."""
    return bounds is not None and bounds[0] > 1 / (1 + margin)


def proven_gain(bounds: tuple[float, float] | None) -> float:
    """Returns the gain that the interval lies above, rounded down to 0.1%, or else 0."""
    return max(0, math.floor((bounds[0] - 1) * 1000)) / 1000 if bounds else 0


def verdict(speedup: float, bounds: tuple[float, float] | None, margin: float) -> SpeedVerdict:
    """Returns what an interval says, at a look that others may follow."""
    if bounds is None:
        return "inconclusive"
    low, high = bounds
    if not clears(bounds, margin):
        return "slower" if high < 1 else "inconclusive"
    if low > 1 and high >= 1 + margin:
        return "faster"
    # No slower, but it may be much faster: that is worth another launch.
    return "equivalent" if speedup < 1 + margin else "inconclusive"


def cost_verdict(bounds: tuple[float, float] | None, margin: float) -> SpeedVerdict:
    """Returns what an interval says of a cost, which is `slower` only wholly past its margin."""
    if bounds and clears(bounds, margin):
        return "faster" if bounds[0] > 1 and bounds[1] >= 1 + margin else "equivalent"
    return "slower" if bounds and bounds[1] <= 1 / (1 + margin) else "inconclusive"


def room(seen: Launches, low: float, high: float) -> float:
    """Returns the reach at which an interval should lie above `low`, or below `high`.

    The truth is taken to lie one standard error nearer to their middle than the ratios say.
    """
    count = len(seen.ratios)
    error = (seen.deviation if count > 1 else seen.of_rounds) / math.sqrt(count)
    away = abs(seen.middle - math.log(low * high) / 2) - error
    return math.log(high / low) / 2 + max(0, away)


def launches_to_settle(seen: Launches, low: float, high: float, family: int) -> int:
    """Returns how many launches like these would bring Student's interval within that room."""
    scatter, wanted = seen.deviation, room(seen, low, high)
    return next(
        launches
        for launches in itertools.count(FIRST_LOOK)
        if reach(launches, scatter, family) < wanted or launches == _MOST_LAUNCHES
    )
