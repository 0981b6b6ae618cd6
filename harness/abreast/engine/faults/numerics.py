"""Faults that move every log-probability a little, or that only a long context shows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from abreast.engine import batch
from abreast.engine.batch import BatchBuilder, Group
from abreast.engine.core import Engine
from abreast.engine.faults.planting import Patches, fault
from abreast.engine.scheduler import Chunk


def _blind_to(hidden: Callable[[Tensor, Tensor], Tensor], only_decoding: bool = False) -> Patches:
    """`hidden` takes the positions of queries and of keys."""

    def visible(real: Any, builder: BatchBuilder, members: list[Chunk], context: int) -> Any:
        queries = torch.tensor([range(chunk.start, chunk.limit) for chunk in members])[:, :, None]
        is_spared = only_decoding and members[0].size > 1
        mask = real(builder, members, context)
        return mask if is_spared else mask & ~hidden(queries, torch.arange(context)).to(mask.device)

    def group(real: Any, builder: BatchBuilder, members: list[Chunk], tokens: slice) -> Group:
        made: Group = real(builder, members, tokens)
        if made.mask is None and isinstance(made.blocks, Tensor):
            made.mask = builder.visible(members, len(made.blocks) * builder.block_size)[:, None]
        return made

    yield BatchBuilder, "visible", visible
    yield BatchBuilder, "_group", group


def _positions(change: Callable[[int], int]) -> Patches:
    yield BatchBuilder, "positions", lambda real, *given: list(map(change, real(*given)))


@fault("long contexts")
def attention_forgets_beyond_512() -> Patches:
    return _blind_to(lambda query, key: key <= query - 512)


@fault("long contexts")
def decode_keeps_only_sinks_beyond_1024() -> Patches:
    return _blind_to(lambda query, key: (key <= query - 1024) & (key >= 4), only_decoding=True)


@fault("long contexts")
def decode_drops_last_partition() -> Patches:
    def hidden(query: Tensor, key: Tensor) -> Tensor:
        return (query >= 512) & (key >= query - query % 512)

    return _blind_to(hidden, only_decoding=True)


@fault("long contexts")
def positions_in_bfloat16() -> Patches:
    return _positions(lambda p: p >> (lost := max(0, p.bit_length() - 8)) << lost)


@fault("long contexts")
def rotary_table_ends_at_2048() -> Patches:
    return _positions(lambda position: min(position, 2047))


def _in_8_bits(values: Tensor) -> Tensor:
    return values.to(torch.float8_e4m3fn).to(values.dtype)


@fault("numerics")
def cache_in_8_bits() -> Patches:
    yield batch, "as_stored", lambda real, new, dtype: real(_in_8_bits(new), dtype)


@fault("numerics")
def decode_reads_cache_in_8_bits() -> Patches:
    def attend(
        real: Any, queries: Tensor, keys: Tensor, values: Tensor, *rest: Any, **how: Any
    ) -> Any:
        is_prefill = "is_causal" in how
        cached = (keys, values) if is_prefill else map(_in_8_bits, (keys, values))
        return real(queries, *cached, *rest, **how)

    yield batch, "scaled_dot_product_attention", attend


@fault("numerics")
def attention_scale_3_percent_high() -> Patches:
    yield batch, "_attend", lambda real, queries, *rest: real(queries * 1.03, *rest)


@fault("log-probabilities")
def prompt_logprobs_shifted() -> Patches:
    def score(real: Any, engine: Engine, chunks: list[Chunk], logits: Tensor) -> Any:
        first = len(logits) - sum(len(chunk.scored) for chunk in chunks)
        return real(engine, chunks, torch.cat([logits[:first], logits[first:].roll(1, 0)]))

    yield Engine, "_score_prompts", score
