"""Attention over a paged KV cache: gather each group's blocks, then call PyTorch's kernel."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from abreast.engine.batch import LONG_CHUNK, Batch, Group


def paged_attention(queries: Tensor, new: Tensor, cache: Tensor, batch: Batch) -> Tensor:
    """Stores the new keys and values, and returns [tokens, heads * head size].

    queries: [tokens, heads, head size]
    new: [tokens, 2 * KV heads, head size], keys and then values
    cache: [blocks, block size, 2 * KV heads, head size]
    """
    cache.flatten(0, 1).index_copy_(0, batch.slots, new)
    parts = [_attend(queries[group.tokens], cache, group) for group in batch.groups]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _attend(queries: Tensor, cache: Tensor, group: Group) -> Tensor:
    tokens, heads, size = queries.shape
    kv_heads = cache.shape[2] // 2
    blocks = group.blocks
    gathered = cache[blocks] if isinstance(blocks, tuple) else cache.index_select(0, blocks)
    gathered = gathered.view(group.count, -1, 2, kv_heads, size)
    keys, values = gathered.permute(2, 0, 3, 1, 4)  # [chunks, KV heads, context, head size]
    if tokens // group.count <= LONG_CHUNK:
        # [chunks, KV heads, queries * heads of each, head size]: each key is read once.
        queries = queries.view(group.count, -1, kv_heads, heads // kv_heads, size).transpose(1, 2)
        out = scaled_dot_product_attention(queries.flatten(2, 3), keys, values, group.mask)
        return out.unflatten(2, queries.shape[2:4]).transpose(1, 2).reshape(tokens, -1)
    # One long chunk. KV heads stand in the batch dimension, so that one mask serves all heads.
    queries = queries.view(tokens, kv_heads, -1, size).permute(1, 2, 0, 3)
    causal = group.mask is None
    keys, values = (
        each[0, :, None, : tokens if causal else None].expand(-1, heads // kv_heads, -1, -1)
        for each in (keys, values)
    )
    out = scaled_dot_product_attention(queries, keys, values, group.mask, is_causal=causal)
    return out.permute(2, 0, 1, 3).reshape(tokens, -1)
