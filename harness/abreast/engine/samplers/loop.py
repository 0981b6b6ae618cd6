"""One sequence at a time, in the order that vLLM documents."""

from collections import Counter

import torch
from torch import Tensor

from abreast.engine.samplers import race
from abreast.engine.samplers.steering import steer_
from abreast.engine.sequence import Draw, SamplingParams, Sequence


def sample(logits: Tensor, rows: list[Sequence]) -> list[Draw]:
    """Draws a token for each sequence, one row at a time."""
    return [_sample_one(row.float(), seq) for row, seq in zip(logits, rows, strict=True)]


def _sample_one(logits: Tensor, seq: Sequence) -> Draw:
    params, scores = seq.params, logits.clone()
    if seq.banned:
        scores[list(seq.banned)] = -torch.inf
    if params.steered:
        steer_(scores, seq)
    if params.penalized:
        penalize_(scores, seq)
    if params.greedy:
        token = int(scores.argmax())
    else:
        weights = filtered((scores / params.temperature).softmax(0), params)
        token = int(race.draw(weights[None], [seq]))

    if seq.num_top is None:
        return Draw(token)
    logprobs = logits.log_softmax(0)
    top = logprobs.topk(min(seq.num_top, len(logprobs)))
    pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    return Draw(token, float(logprobs[token]), tuple(pairs))


def penalize_(scores: Tensor, seq: Sequence) -> None:
    """Repetition counts the prompt too; frequency and presence count the output alone."""
    params = seq.params
    seen = list(set(seq.tokens))
    old = scores[seen]
    scores[seen] = old.div(params.repetition_penalty).where(
        old > 0, old * params.repetition_penalty
    )
    counts = Counter(seq.output)
    scores[list(counts)] -= scores.new_tensor(
        [count * params.frequency_penalty + params.presence_penalty for count in counts.values()]
    )


def filtered(weights: Tensor, params: SamplingParams) -> Tensor:
    """Applies each filter to what the one before left. Tied tokens stay or go together."""
    if params.min_p:
        weights = weights.where(weights >= params.min_p * weights.max(), 0)
    if 0 < params.top_k < len(weights):
        weights = weights.where(weights >= weights.topk(params.top_k).values[-1], 0)
    if params.top_p < 1:
        rising = weights.sort().values
        mass = rising.cumsum(0)
        dropped = (mass[:-1] <= (1 - params.top_p) * mass[-1]).sum()
        weights = weights.where(weights >= rising[dropped], 0)
    return weights
