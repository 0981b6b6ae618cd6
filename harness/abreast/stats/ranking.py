"""Telling many configurations apart, when each was launched once in every pass."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from abreast.stats.ratio import CONFIDENCE

Table = Sequence[Sequence[float]]  # logs, with a row for each configuration and a column a pass


class PooledError(NamedTuple):
    """The standard error of the difference between two configurations' mean logs."""

    error: float
    freedom: int

    def interval(self, speedup: float) -> tuple[float, float]:
        """Returns Student's interval for the speed-up of one configuration over another."""
        reach = math.exp(float(stdtrit(self.freedom, (1 + CONFIDENCE) / 2)) * self.error)
        return speedup / reach, speedup * reach

    def least_lead(self, rivals: int) -> float:
        """Returns the speed-up by which the leader must beat a rival to be told from it.

        The truly best is then among those that it has not beaten, with CONFIDENCE or more. This is
        Gupta's subset selection, with Bonferroni's bound for the constant.
        """
        level = 1 - (1 - CONFIDENCE) / max(1, rivals)
        return math.exp(float(stdtrit(self.freedom, level)) * self.error)


def pooled_error(tables: Sequence[Table]) -> PooledError | None:
    """Returns the noise that is left once each pass's common drift is taken out.

    The rows of one table must come from separate launches. Tables may share launches, so only the
    largest counts towards the degrees of freedom. None if no table has two rows and two columns.
    """
    arrays = [np.array(table) for table in tables if len(table) > 1 and len(table[0]) > 1]
    if not arrays:
        return None
    residuals = [a - a.mean(0) - a.mean(1, keepdims=True) + a.mean() for a in arrays]
    freedoms = [(a.shape[0] - 1) * (a.shape[1] - 1) for a in arrays]
    variance = sum(float((each**2).sum()) for each in residuals) / sum(freedoms)
    return PooledError(math.sqrt(2 * variance / fmean(a.shape[1] for a in arrays)), max(freedoms))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Returns the places of the (throughput, latency) points that no other beats in both.

    They are in order of falling throughput.
    """
    front, lowest = [], math.inf
    for place in sorted(range(len(points)), key=lambda p: (-points[p][0], points[p][1])):
        if points[place][1] < lowest:
            front.append(place)
            lowest = points[place][1]
    return front
