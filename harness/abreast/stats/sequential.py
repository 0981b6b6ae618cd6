"""An interval that may be looked at after every launch. docs/gate.md gives the argument.

Each launch of the two sides gives one ratio. At each look the interval is Student's, at a share
of the error rate; the shares of all looks sum to 1, so the intervals hold together.
"""

import itertools
import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from abreast.stats.ratio import SpeedVerdict

ERROR_RATE = 0.01  # in each direction
FIRST_LOOK = 3  # launches
# Launches that all miss a rare pause agree closely, and would pass it. With this many engine
# steps, one that comes at random in a hundred is caught as reliably as a steady cost.
LEAST_STEPS = 1000
# Half of the error rate is spent by this look, near which most comparisons end.
_HALF_SPENT = 5
_MOST_LAUNCHES = 10_000


def spent(launches: int) -> float:
    """Returns the share of the error rate that the looks up to this one have used."""
    looks = max(0, launches - FIRST_LOOK + 1)
    return looks**2 / (looks**2 + (_HALF_SPENT - FIRST_LOOK + 1) ** 2)


def reach(launches: int, deviation: float, family: int) -> float:
    """Returns half the interval, in log ratios, for a `family` of figures gated together."""
    level = ERROR_RATE / family * (spent(launches) - spent(launches - 1))
    return -float(stdtrit(launches - 1, level)) * deviation / math.sqrt(launches)


def interval(ratios: Sequence[float], family: int) -> tuple[float, float] | None:
    """Returns the interval at this look, or None before the first."""
    if len(ratios) < FIRST_LOOK:
        return None
    middle = statistics.fmean(map(math.log, ratios))
    half = reach(len(ratios), deviation(ratios), family)
    # Past this a bound says nothing, and soon overflows.
    return math.exp(max(middle - half, -20)), math.exp(min(middle + half, 20))


def deviation(ratios: Sequence[float]) -> float:
    """Returns the standard deviation of the log ratios."""
    logs = [math.log(ratio) for ratio in ratios]
    middle = statistics.fmean(logs)
    return math.sqrt(math.fsum((value - middle) ** 2 for value in logs) / (len(logs) - 1))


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


def launches_to_settle(ratios: Sequence[float], low: float, high: float, family: int) -> int:
    """Returns how many launches should lift the interval above `low`, or drop it below `high`.

    The truth is taken to lie one standard error nearer to their middle than the ratios say.
    """
    scatter, middle = deviation(ratios), math.log(low * high) / 2
    away = abs(statistics.fmean(map(math.log, ratios)) - middle) - scatter / math.sqrt(len(ratios))
    room = math.log(high / low) / 2 + max(0, away)
    return next(
        launches
        for launches in itertools.count(FIRST_LOOK)
        if reach(launches, scatter, family) < room or launches == _MOST_LAUNCHES
    )
