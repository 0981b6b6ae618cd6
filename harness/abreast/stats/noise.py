"""How much of the scatter in paired ratios comes from rounds, and how much from launches."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Noise(NamedTuple):
    """Standard deviations of log ratios. None where there are too few to tell."""

    rounds: float | None
    launches: float | None


def noise(ratios_by_launch: Sequence[Sequence[float]]) -> Noise:
    """One-way analysis of variance, by the method of moments."""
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
