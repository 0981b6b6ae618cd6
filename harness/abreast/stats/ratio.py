"""Summaries of positive measurements, on the log scale so that ratios and their inverses agree."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from scipy.special import stdtrit

CONFIDENCE = 0.95
Verdict = Literal["faster", "slower", "equivalent", "inconclusive"]


def typical(values: Sequence[float]) -> float:
    """The geometric mean: the ratio of two of these is the mean of the paired ratios."""
    return statistics.geometric_mean(values) if all(values) else statistics.fmean(values)


def spread(values: Sequence[float]) -> float | None:
    """The standard deviation as a share of the mean."""
    return statistics.stdev(values) / (statistics.mean(values) or 1) if len(values) > 1 else None


def ratio_interval(ratios: Sequence[float]) -> tuple[float, float] | None:
    """Student's interval for the geometric mean of paired ratios. One pair gives none."""
    if len(ratios) < 2:
        return None
    logs = [math.log(ratio) for ratio in ratios]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    reach = float(stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2)) * error
    middle = statistics.mean(logs)
    return math.exp(middle - reach), math.exp(middle + reach)


def verdict(speedup: tuple[float, float] | None, margin: float) -> Verdict:
    if speedup is None:
        return "inconclusive"
    low, high = speedup
    if 1 / (1 + margin) < low and high < 1 + margin:
        return "equivalent"
    if low > 1:
        return "faster"
    return "slower" if high < 1 else "inconclusive"
