"""One step's tokens as a flat batch, and attention over the paged KV cache."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from abreast.engine.scheduler import Chunk

LONG_CHUNK = 16  # tokens; a longer one is worth a call of its own
# For one group, in tokens of context: the most that is gathered, and the most that is padding.
# A processor wants the gathered copy to stay in its cache, and a GPU wants few calls.
_LIMITS = {"cpu": (1024, 128), "cuda": (2**16, 2**15)}
_LARGE_BLOCK = 128  # tokens; on a processor, a context that lies in one is read where it lies
_FP8_MAX = 448


@dataclass
class Group:
    """Chunks of one size, attended to in one call."""

    tokens: slice  # of the flat row
    count: int
    blocks: Tensor | tuple[int, slice]  # [chunks * blocks each], or the used part of a lone one
    mask: Tensor | None  # [chunks, 1, queries, context]; None is plainly causal


@dataclass
class Batch:
    token_ids: Tensor
    positions: Tensor
    slots: Tensor  # where in the cache each token's key and value go
    groups: list[Group]
    outputs: Tensor  # whose logits are wanted: each last token and its draft, then all `scored`


class BatchBuilder:
    def __init__(self, block_size: int, heads_per_kv: int, dtype: torch.dtype, device: str) -> None:
        self.block_size, self.heads_per_kv = block_size, heads_per_kv
        self.dtype, self.device = dtype, torch.device(device)

    def build(self, chunks: list[Chunk]) -> Batch:
        """Returns the tensors of one step."""
        ids: list[int] = []
        positions: list[int] = []
        slots: list[int] = []
        groups, ends = [], {}
        for members in self._grouped(chunks):
            first = len(ids)
            for chunk in members:
                seq = chunk.seq
                ids += [*seq.tokens[chunk.start : chunk.end], *chunk.draft.tokens]
                positions += self.positions(chunk)
                slots += [seq.slot(p, self.block_size) for p in range(chunk.start, chunk.limit)]
                ends[seq] = len(ids)
            groups.append(self._group(members, slice(first, len(ids))))
        outputs = [
            ends[chunk.seq] - back
            for chunk in chunks
            if chunk.samples
            for back in range(len(chunk.draft.tokens) + 1, 0, -1)
        ]
        outputs += [ends[c.seq] - c.limit + place for c in chunks for place in c.scored]
        token_ids, places, where = self._tensor([ids, positions, slots])
        return Batch(token_ids, places, where, groups, self._tensor(outputs))

    def positions(self, chunk: Chunk) -> list[int]:
        draft = chunk.draft
        depths = (len(draft.path(node)) for node in range(len(draft.tokens)))
        return [*range(chunk.start, chunk.end), *(chunk.end - 1 + depth for depth in depths)]

    def visible(self, members: list[Chunk], context: int) -> Tensor:
        """Returns [chunks, queries, context]: a token sees its past, but no other branch."""
        places = self._tensor([list(range(chunk.start, chunk.limit)) for chunk in members])
        visible = torch.arange(context, device=self.device) <= places[:, :, None]
        for row, chunk in enumerate(members):
            nodes = range(len(chunk.draft.tokens))
            if any(chunk.draft.parents[node] != node - 1 for node in nodes):
                paths = (set(chunk.draft.path(node)) for node in nodes)
                tree = torch.tensor([[node in path for node in nodes] for path in paths])
                visible[row, -len(nodes) :, chunk.end : chunk.limit] = tree
        return visible

    def _grouped(self, chunks: list[Chunk]) -> Iterator[list[Chunk]]:
        most_gathered, most_padding = _LIMITS[self.device.type]
        members: list[Chunk] = []
        padding = 0
        for chunk in sorted(chunks, key=lambda chunk: (chunk.size, -chunk.limit)):
            if members:
                longest = members[0].limit
                padding += longest - chunk.limit
                alike = chunk.size == members[0].size <= LONG_CHUNK
                full = padding > most_padding or longest * (len(members) + 1) > most_gathered
                if full or not alike or self._in_place(members[0]):
                    yield members
                    members, padding = [], 0
            members.append(chunk)
        yield members

    def _group(self, members: list[Chunk], tokens: slice) -> Group:
        width = -(-members[0].limit // self.block_size)
        # Short rows are padded with a block of their own, which the mask hides.
        table = [(c.seq.blocks + c.seq.blocks[:1] * width)[:width] for c in members]
        blocks: Tensor | tuple[int, slice] = self._tensor(table).flatten()
        context = width * self.block_size
        if self._in_place(members[0]):
            blocks, context = (table[0][0], slice(members[0].limit)), members[0].limit
        long = members[0].size > LONG_CHUNK
        if long and members[0].start == 0 and not members[0].draft.tokens:
            return Group(tokens, 1, blocks, None)
        visible = self.visible(members, context)
        if not long:  # the heads that share a key are laid out as more queries
            visible = visible.repeat_interleave(self.heads_per_kv, dim=1)
        mask = torch.zeros_like(visible, dtype=self.dtype).masked_fill_(~visible, -torch.inf)
        return Group(tokens, len(members), blocks, mask[:, None])

    def _in_place(self, chunk: Chunk) -> bool:
        return self.device.type == "cpu" and self.block_size >= max(_LARGE_BLOCK, chunk.limit)

    def _tensor(self, values: list[int] | list[list[int]]) -> Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self.device)


def paged_attention(queries: Tensor, new: Tensor, cache: Tensor, batch: Batch) -> Tensor:
    """Stores the new keys and values, and returns [tokens, heads * head size].

    queries: [tokens, heads, head size]
    new: [tokens, 2 * KV heads, head size], keys and then values
    cache: [blocks, block size, 2 * KV heads, head size]
    """
    cache.flatten(0, 1).index_copy_(0, batch.slots, as_stored(new, cache.dtype))
    parts = [_attend(queries[group.tokens], cache, group) for group in batch.groups]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def as_stored(new: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns keys and values as a cache holds them. An 8-bit float is indexed as a byte."""
    if dtype != torch.uint8:
        return new
    return new.clamp(-_FP8_MAX, _FP8_MAX).to(torch.float8_e4m3fn).view(dtype)


def _attend(queries: Tensor, cache: Tensor, group: Group) -> Tensor:
    tokens, heads, size = queries.shape
    kv_heads = cache.shape[2] // 2
    blocks = group.blocks
    gathered = cache[blocks] if isinstance(blocks, tuple) else cache.index_select(0, blocks)
    if gathered.dtype == torch.uint8:
        gathered = gathered.view(torch.float8_e4m3fn).to(queries.dtype)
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
