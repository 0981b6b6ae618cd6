"""Change over time: paired ratios multiplied along a line of changes, and steps in a series."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from abreast.stats.sequential import ERROR_RATE


class Link(NamedTuple):
    baseline: Hashable | None  # None where the code is not known
    candidate: Hashable | None
    log_ratio: float
    variance: float


class Level(NamedTuple):
    """Of a piece of code, against the first baseline."""

    log: float = 0.0
    variance: float = 0.0
    parent: "Level | None" = None

    def ratio(self, scores: float = 0) -> float:
        """Returns its speed-up, or that which lies so many standard errors above."""
        return math.exp(max(-20, min(20, self.log + scores * math.sqrt(self.variance))))

    @property
    def interval(self) -> tuple[float, float]:
        """That of its speed-up, at the gate's error rate on each side."""
        return self.ratio(float(ndtri(ERROR_RATE))), self.ratio(-float(ndtri(ERROR_RATE)))


class Drift(NamedTuple):
    speedup: float
    interval: tuple[float, float]
    links: int


def chain(links: Iterable[Link]) -> list[Level]:
    """Returns the level after each link.

    A link starts from its baseline's level if that is known, so that ten branches off one commit do
    not add up. Otherwise its baseline is taken to be the last candidate, since merged. A link
    of unknown code stands alone: it may be the same two servers once more.
    """
    known: dict[Hashable, Level] = {}
    levels, last = [], Level()
    for link in links:
        start = Level() if link.baseline is None else known.setdefault(link.baseline, last)
        if link.baseline is None or link.candidate != link.baseline:
            last = Level(start.log + link.log_ratio, start.variance + link.variance, start)
            known[link.candidate] = last
        levels.append(last)
    return levels


def worst_drift(level: Level) -> Drift | None:
    """Returns the change from the ancestor that it has most surely fallen below."""
    ancestors, ancestor = [], level.parent
    while ancestor:
        ancestors.append(ancestor)
        ancestor = ancestor.parent
    scores = -float(ndtri(ERROR_RATE / max(1, len(ancestors))))

    def drift(links: int, start: Level) -> Drift:
        since = level._replace(log=level.log - start.log)
        since = since._replace(variance=max(0, level.variance - start.variance))
        return Drift(since.ratio(), (since.ratio(-scores), since.ratio(scores)), links)

    drifts = [drift(links, start) for links, start in enumerate(ancestors, 1)]
    fallen = [each for each in drifts if each.interval[1] < 1]
    return min(fallen, key=lambda each: each.speedup) if fallen else drifts[-1] if drifts else None


_SHORTEST = 3  # points at a level, so that one odd run is no change
_LEAST_NOISE = 0.002
_PENALTY = 4  # times the variance and the log of the count


def change_points(values: Sequence[float]) -> list[tuple[int, float]]:
    """Returns the first index of each new level (by PELT), and its ratio to the last level."""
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
