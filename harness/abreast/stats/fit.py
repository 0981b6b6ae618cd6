"""Tests of sampled tokens. Each p-value is exact or errs on the large side, at any sample size.

A token is drawn from a distribution of its own at every position. Lay that distribution out on
[0, 1] in any fixed order, and pick a point at random in the drawn token's stretch: if the sampler
is right, the points are uniform and independent (the randomised probability integral transform).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc, ndtr, ndtri, smirnov

ALPHA = 1e-5  # for each check
_TAILS = (2e-2, 1e-3, 1e-5)

Stretch = tuple[float, float]  # where it starts, and how long it is


def points(stretches: Sequence[Stretch], generator: np.random.Generator) -> NDArray[np.float64]:
    """Returns a random point in each stretch."""
    starts, lengths = np.array(stretches).reshape(-1, 2).T
    return np.asarray(np.clip(starts + lengths * generator.random(len(starts)), 1e-12, 1 - 1e-12))


def shift(uniform: NDArray[np.float64]) -> float:
    """Returns the p-value of the points' lean. The sum of their normal scores is normal."""
    return float(2 * ndtr(-abs(ndtri(uniform).sum()) / math.sqrt(max(1, len(uniform)))))


def shape(uniform: NDArray[np.float64]) -> float:
    """Returns the p-value of Kolmogorov and Smirnov's test, on both sides."""
    count = len(uniform)
    if not count:
        return 1.0
    above = np.arange(1, count + 1) / count - np.sort(uniform)
    return min(1.0, 2 * float(smirnov(count, max(above.max(), 1 / count - above.min()))))


def tail(uniform: NDArray[np.float64]) -> float:
    """Returns the p-value of too many or too few points at the far end, at any depth."""
    count, p_values = len(uniform), []
    for depth in _TAILS:
        far = int((uniform > 1 - depth).sum())
        p_values += [float(bdtr(far, count, depth)), at_least(far, count, depth)]
    return min(1.0, len(p_values) * min(p_values))


def at_least(events: int, trials: int, chance: float) -> float:
    """Returns the binomial chance of so many events or more."""
    return float(bdtrc(events - 1, trials, min(1.0, chance))) if events else 1.0


def least_of(p_value: float, tests: int) -> float:
    """Corrects the least of so many p-values by Šidák's rule, near ALPHA Bonferroni's."""
    return -math.expm1(tests * math.log1p(-p_value)) if p_value < 1 else 1.0
