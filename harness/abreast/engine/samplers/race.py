"""Drawing a token, with random numbers that depend only on the seed, the sample and the position.

Nothing is consumed, so no batch, chunk or preemption can disturb a sequence's draws.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from abreast.engine.sequence import Sequence

_HEAT = 256  # tokens
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def draw(weights: Tensor, rows: list[Sequence]) -> Tensor:
    """Draws a token for each row, in proportion to `weights`: [rows, vocabulary].

    Of runners with exponential times, each wins in proportion to its speed. One race picks a heat
    of tokens and a second picks within it, so a row needs hundreds of random numbers and not one
    for each token. Unlike a search of the running sum, a race is rarely turned by rounding.
    """
    if spare := -weights.shape[1] % _HEAT:
        weights = torch.nn.functional.pad(weights, (0, spare))
    heats = weights.view(len(rows), -1, _HEAT)
    times = exponentials([stream(seq) for seq in rows], heats.shape[1] + _HEAT)
    times = torch.from_numpy(times).to(weights.device)
    heat = (heats.sum(2) / times[:, _HEAT:]).argmax(1)
    runners = heats[torch.arange(len(rows), device=weights.device), heat]
    return heat * _HEAT + (runners / times[:, :_HEAT]).argmax(1)


def stream(seq: Sequence) -> tuple[int, int, int]:
    return seq.seed % 2**64, seq.index, seq.output_len


def exponentials(streams: list[tuple[int, int, int]], count: int) -> NDArray[np.float64]:
    """Returns variates by SplitMix64 for all rows at once, which beats a generator each."""
    state = np.zeros(len(streams), np.uint64)
    for part in np.array(streams, np.uint64).T:
        state = _mix(state + part + _GOLDEN)
    bits = _mix(state[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN)
    return -np.log(((bits >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52)


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
