"""Intervals and tests for two sides that were given the same prompts or questions."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, ndtri, stdtrit


def mean_interval(values: Sequence[float], error_rate: float) -> tuple[float, float]:
    """Returns Student's interval for the mean of two or more, with this error rate on each side."""
    mean, error = np.mean(values), np.std(values, ddof=1) / math.sqrt(len(values))
    reach = error * stdtrit(len(values) - 1, 1 - error_rate)
    return float(mean - reach), float(mean + reach)


def mcnemar(lost: int, gained: int) -> float:
    """Returns the exact two-sided p-value of so many answers flipping each way."""
    return min(1.0, 2 * float(bdtr(min(lost, gained), lost + gained, 0.5))) if lost + gained else 1


def least_loss(gained: int, level: float) -> int:
    """Returns the smallest net loss of answers whose p-value, beside so many gained, is below."""
    return next(net for net in itertools.count(1) if mcnemar(gained + net, gained) < level)


def change_interval(lost: int, gained: int, total: int, error_rate: float) -> tuple[float, float]:
    """Returns the interval of the change in accuracy (Bonett and Price, 2012)."""
    down, up = (lost + 1) / (total + 2), (gained + 1) / (total + 2)
    reach = ndtri(1 - error_rate) * math.sqrt((down + up - (up - down) ** 2) / (total + 2))
    return float(max(-1, up - down - reach)), float(min(1, up - down + reach))
