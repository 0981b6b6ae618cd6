"""How far apart two distributions are, where only their likeliest tokens are known."""

import heapq
import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

Listed = dict[int, float]  # log-probabilities at one position, by token

LIKELIEST = 10  # the tokens that an error is averaged over
_LEAST_MASS = 1e-6  # below it, a sum of probabilities is rounding
_ABSURD = -100.0  # stands for whatever is no log-probability


def listed(
    tokens: Sequence[int],
    own: Sequence[float | None] | None,
    top: Sequence[Iterable[tuple[int, float]]] | None,
) -> list[Listed]:
    """Returns an engine's lists with each token's own entry, for as many as it gave."""
    entries = zip(tokens, own or (), top or [()] * len(tokens), strict=False)
    lists = ([*others, (token, value)] for token, value, others in entries)
    return [{t: v if v is not None and v > _ABSURD else _ABSURD for t, v in each} for each in lists]


def likeliest(true: Listed, count: int = LIKELIEST) -> list[int]:
    """Returns so many tokens, the likeliest first."""
    return heapq.nlargest(count, true, key=true.__getitem__)


def error(true: Listed, given: Listed) -> float:
    """Returns the mean error over the likeliest tokens. One not listed is below all that are."""
    lowest = min(given.values())
    tokens = likeliest(true, min(LIKELIEST, len(given)))
    return fmean(abs(given.get(token, min(lowest, true[token])) - true[token]) for token in tokens)


def kl_divergences(
    true: Sequence[Sequence[Listed]], given: Sequence[Sequence[Listed]], count: int
) -> list[float]:
    """Estimates each text's mean KL(true, given) from the `count` likeliest tokens of each side.

    A token that only `true` lists is put as far below the other's list as the texts' own tokens
    were found to be. The mass beyond the list is taken to diverge as much as that within it.
    """
    places = [
        [_Place(ours, theirs, count) for ours, theirs in zip(*text, strict=True)]
        for text in zip(true, given, strict=True)
    ]
    depth = fmean([depth for text in places for place in text for depth in place.depths] or [0])
    return [
        math.fsum(place.kl(depth) for place in text) / math.fsum(place.mass for place in text)
        for text in places
    ]


class _Place:
    def __init__(self, true: Listed, given: Listed, count: int) -> None:
        tokens = likeliest(true, count)
        self._true = np.array([true[token] for token in tokens])
        self._given = np.array([given.get(token, math.nan) for token in tokens])
        self._cut = sorted(given.values(), reverse=True)[:count][-1]
        self.depths = self._cut - self._given[self._given < self._cut]
        self.mass = max(_LEAST_MASS, float(np.exp(self._true).sum()))

    def kl(self, depth: float) -> float:
        guesses = np.minimum(self._cut - depth, self._true)
        given = np.where(np.isnan(self._given), guesses, self._given)
        rest, other = (max(_LEAST_MASS, 1 - mass) for mass in (self.mass, np.exp(given).sum()))
        return max(0, np.exp(self._true) @ (self._true - given) + rest * math.log(rest / other))
