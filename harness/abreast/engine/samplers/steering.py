"""Logit bias, allowed tokens and bad words, which come before the penalties."""

from collections.abc import Iterable, Iterator

import torch
from tokenizers import Tokenizer
from torch import Tensor

from abreast.engine.sequence import Sequence


def steer_(scores: Tensor, seq: Sequence) -> None:
    """Changes one sequence's row."""
    if seq.params.logit_bias:
        tokens, biases = zip(*seq.params.logit_bias, strict=True)
        scores[list(tokens)] += scores.new_tensor(biases)
    if allowed := list(seq.params.allowed_token_ids):
        kept = scores[allowed]
        scores.fill_(-torch.inf)[allowed] = kept
    output = seq.output
    for *start, last in seq.bad_ids:
        if not start or output[-len(start) :] == start:
            scores[last] = -torch.inf


def spellings(words: Iterable[str], tokenizer: Tokenizer) -> Iterator[tuple[int, ...]]:
    """Yields the tokens of each word, and after a space too if that takes no more tokens."""
    for word in map(str.lstrip, words):
        bare, spaced = (
            tokenizer.encode(t, add_special_tokens=False).ids for t in (word, f" {word}")
        )
        yield tuple(bare)
        if len(spaced) == len(bare):
            yield tuple(spaced)
