"""Where a series of positive figures changes its level: PELT, from the ruptures library."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

_SHORTEST = 3  # points at a level, so that one odd run is no change
_LEAST_NOISE = 0.002
_PENALTY = 4  # times the variance and the log of the count


def change_points(values: Sequence[float]) -> list[tuple[int, float]]:
    """The first index of each new level, and its median over the last one's."""
    if len(values) < 2 * _SHORTEST:
        return []
    import ruptures
    from scipy.ndimage import median_filter

    logs = np.log(values)
    # From neighbours' differences, which a change of level hardly moves.
    noise = max(_LEAST_NOISE, float(np.median(np.abs(np.diff(logs)))) / 0.954)
    local = median_filter(logs, 2 * _SHORTEST - 1, mode="reflect")
    tamed = np.clip(logs, local - 2 * noise, local + 2 * noise)
    search = ruptures.KernelCPD("linear", min_size=_SHORTEST).fit((tamed - tamed.mean()) / noise)
    ends = [0, *map(int, search.predict(pen=_PENALTY * math.log(len(logs)) + 8))]
    levels = [float(np.median(logs[start:end])) for start, end in itertools.pairwise(ends)]
    steps = (math.exp(new - old) for old, new in itertools.pairwise(levels))
    return list(zip(ends[1:-1], steps, strict=True))
