"""Sequences grouped by kind, penalties in one batch, and one transfer to the host."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from abreast.engine.samplers import race
from abreast.engine.samplers.steering import steer_
from abreast.engine.sequence import Draw, Sequence

# Logits worked on at a time: on a processor, as many as stay in its cache.
_TILE = {"cpu": 2**19, "cuda": 2**26}


def sample(logits: Tensor, rows: list[Sequence]) -> list[Draw]:
    """Draws a token for each sequence, all rows at once."""
    vocabulary = logits.shape[1]
    most_top = min(vocabulary, max(seq.num_top or 0 for seq in rows))
    # For each row: its token, that token's log-probability, the top ids, and theirs.
    table = logits.new_zeros((len(rows), 2 + 2 * most_top), dtype=torch.float64)
    for members in _groups(rows, max(1, _TILE[logits.device.type] // vocabulary)):
        group = [rows[member] for member in members]
        places = torch.tensor(members, device=logits.device)
        scores = logits.index_select(0, places).float()
        logprobs = None if group[0].num_top is None else scores.log_softmax(1)
        tokens = choose(scores, group)[:, None]
        columns = [tokens]
        if logprobs is not None:
            top = logprobs.topk(most_top)
            columns += [logprobs.gather(1, tokens), top.indices, top.values]
        found = torch.cat([column.double() for column in columns], dim=1)
        table[:, : found.shape[1]].index_copy_(0, places, found)
    return [_draw(row, seq, most_top) for row, seq in zip(table.tolist(), rows, strict=True)]


def _groups(rows: list[Sequence], most: int) -> Iterator[list[int]]:
    kinds = defaultdict(list)
    for index, seq in enumerate(rows):
        params = seq.params
        sorts = not params.greedy and (params.top_k > 0 or params.top_p < 1)
        kinds[params.greedy, sorts, seq.num_top is None].append(index)
    for members in kinds.values():
        for start in range(0, len(members), most):
            yield members[start : start + most]


def _draw(row: list[float], seq: Sequence, most_top: int) -> Draw:
    if seq.num_top is None:
        return Draw(int(row[0]))
    top = zip(map(int, row[2 : 2 + most_top]), row[2 + most_top :], strict=True)
    return Draw(int(row[0]), row[1], tuple(top)[: seq.num_top])


def choose(scores: Tensor, rows: list[Sequence]) -> Tensor:
    """Overwrites `scores`."""
    if any(held_back := [seq.banned for seq in rows]):
        banned = _flat(held_back, scores.shape[1])
        scores.view(-1).index_fill_(0, torch.from_numpy(banned).to(scores.device), -torch.inf)
    for place in (place for place, seq in enumerate(rows) if seq.params.steered):
        steer_(scores[place], rows[place])
    if any(seq.params.penalized for seq in rows):
        penalize_repetition_(scores, rows)
        penalize_frequency_(scores, rows)
    if rows[0].params.greedy:
        return scores.argmax(1)
    weights = scores.div_(column(scores, rows, "temperature")).softmax(1)
    if (least := cutoffs(weights, rows)) is not None:
        weights.mul_(torch.ge(weights, least, out=scores))
    return race.draw(weights, rows)


def penalize_repetition_(scores: Tensor, rows: list[Sequence]) -> None:
    """Touches only the tokens that occur, not the whole vocabulary."""
    seen = _flat([seq.tokens for seq in rows], scores.shape[1])
    places = torch.from_numpy(seen).to(scores.device)
    penalty = column(scores, rows, "repetition_penalty").take(places // scores.shape[1])
    old = scores.take(places)
    scores.view(-1)[places] = (old / penalty).where(old > 0, old * penalty)


def penalize_frequency_(scores: Tensor, rows: list[Sequence]) -> None:
    seen = _flat([seq.output for seq in rows], scores.shape[1])
    places, counts = np.unique(seen, return_counts=True)
    each = np.array([(seq.params.frequency_penalty, seq.params.presence_penalty) for seq in rows])
    frequency, presence = each[places // scores.shape[1]].T
    penalty = torch.from_numpy(counts * frequency + presence).to(scores)
    scores.view(-1).index_add_(0, torch.from_numpy(places).to(scores.device), -penalty)


def cutoffs(weights: Tensor, rows: list[Sequence]) -> Tensor | None:
    """Returns the least weight that min-p, top-k and top-p let through: [rows, 1]."""
    vocabulary, least = weights.shape[1], None
    if any(seq.params.min_p for seq in rows):
        least = column(weights, rows, "min_p") * weights.amax(1, keepdim=True)
    if not any(seq.params.top_k > 0 or seq.params.top_p < 1 for seq in rows):
        return least
    # A cutoff needs no token ids, and NumPy sorts bare values with SIMD where torch does not.
    rising = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort().values
    if any(seq.params.top_k > 0 for seq in rows):
        dropped = [[max(0, vocabulary - (seq.params.top_k or vocabulary))] for seq in rows]
        kth = rising.gather(1, torch.tensor(dropped, device=weights.device))
        least = kth if least is None else least.maximum(kth)
    if least is not None:
        rising.mul_(rising >= least)
    mass = rising.cumsum(1)
    spare = mass.new_tensor([[1 - seq.params.top_p] for seq in rows]) * mass[:, -1:]
    return rising.gather(1, torch.searchsorted(mass, spare, right=True).clamp_(max=vocabulary - 1))


def column(like: Tensor, rows: list[Sequence], setting: str) -> Tensor:
    return like.new_tensor([[getattr(seq.params, setting)] for seq in rows])


def _flat(ids: list[list[int]] | list[frozenset[int]], vocabulary: int) -> NDArray[np.int64]:
    """Each row's token ids, as places in the flattened scores."""
    starts = np.repeat(np.arange(len(ids)) * vocabulary, [len(row) for row in ids])
    joined: Iterable[int] = chain.from_iterable(ids)
    return starts + np.fromiter(joined, np.int64, len(starts))
