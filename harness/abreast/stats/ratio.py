"""Summaries of positive measurements, on the log scale so that ratios and their inverses agree."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from scipy.special import stdtrit

CONFIDENCE = 0.95
SpeedVerdict = Literal["faster", "slower", "equivalent", "inconclusive"]


def typical(values: Sequence[float]) -> float:
    """Returns the geometric mean, or the plain one if any value is 0."""
    return statistics.geometric_mean(values) if all(values) else statistics.fmean(values)


def spread(values: Sequence[float]) -> float | None:
    """Returns the standard deviation as a share of the mean."""
    return statistics.stdev(values) / (statistics.mean(values) or 1) if len(values) > 1 else None


def ratio_interval(ratios: Sequence[float]) -> tuple[float, float] | None:
    """Returns Student's interval for the geometric mean of two or more paired ratios."""
    if len(ratios) < 2:
        return None
    logs = [math.log(ratio) for ratio in ratios]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    reach = float(stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2)) * error
    middle = statistics.mean(logs)
    return math.exp(middle - reach), math.exp(middle + reach)


def verdict(speedup: tuple[float, float] | None, margin: float) -> SpeedVerdict:
    """Returns what one interval says of a speed-up, with no further look to come."""
    if speedup is None:
        return "inconclusive"
    low, high = speedup
    if 1 / (1 + margin) < low and high < 1 + margin:
        return "equivalent"
    if low > 1:
        return "faster"
    return "slower" if high < 1 else "inconclusive"


class Noise(NamedTuple):
    """Standard deviations of log ratios. None where there are too few to tell."""

    rounds: float | None
    launches: float | None


def noise(ratios_by_launch: Sequence[Sequence[float]]) -> Noise:
    """Splits the scatter by one-way analysis of variance, with the method of moments."""
    groups = [[math.log(ratio) for ratio in ratios] for ratios in ratios_by_launch]
    means = [statistics.fmean(group) for group in groups]
    if not (freedom := sum(len(group) - 1 for group in groups)):
        return Noise(None, None)
    squares = ((x - mean) ** 2 for group, mean in zip(groups, means, strict=True) for x in group)
    within = math.fsum(squares) / freedom
    if len(groups) < 2:
        return Noise(math.sqrt(within), None)
    between = statistics.variance(means) - statistics.fmean(within / len(g) for g in groups)
    return Noise(math.sqrt(within), math.sqrt(max(0, between)))
