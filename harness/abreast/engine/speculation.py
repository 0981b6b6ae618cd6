"""Speculative decoding: drafts ride along with a decode step, and are checked by sampling.

At each node of a draft the sampler draws what it would have drawn anyway, and goes on if the draft
holds that token. So outputs do not change, sampled ones included.
"""

import time
from collections import Counter
from dataclasses import dataclass, field

from abreast.engine.blocks import BlockPool
from abreast.engine.proposers.draft import ROOT, Proposer
from abreast.engine.scheduler import Chunk
from abreast.engine.sequence import Sequence


@dataclass
class Walk:
    """A sequence's way down its draft, in one step."""

    seq: Sequence
    chunk: Chunk
    root_row: int  # among the step's logits; the draft's nodes follow it
    nodes: list[int] = field(default_factory=lambda: [ROOT])  # branches side by side may agree

    @property
    def row(self) -> int:
        return self.root_row + 1 + self.nodes[0]

    def follow(self, token: int) -> bool:
        """Goes down to the token that was just drawn, if the draft has it."""
        pairs = enumerate(zip(*self.chunk.draft, strict=True))
        agreeing = [
            node for node, (drafted, parent) in pairs if drafted == token and parent in self.nodes
        ]
        self.nodes = agreeing or self.nodes
        return bool(agreeing) and not self.seq.finish_reason


class Speculator:
    def __init__(self, proposer: Proposer, pool: BlockPool, counters: Counter[str]) -> None:
        self.proposer, self.pool, self.counters = proposer, pool, counters

    def with_drafts(self, chunks: list[Chunk], budget: int) -> list[Chunk]:
        """Drafts get the tokens and the blocks that are left over."""
        began = time.perf_counter_ns()
        decodes = [
            place for place, chunk in enumerate(chunks) if chunk.seq.drafter and chunk.samples
        ]
        chunks, budget = chunks[:], budget - sum(chunk.size for chunk in chunks)
        for place in decodes:
            seq = chunks[place].seq
            assert seq.drafter
            most = min(budget, self.proposer.share(len(decodes)))
            deepest = seq.params.max_tokens - seq.output_len - 1
            if most > 0 and deepest > 0:
                draft = seq.drafter.draft(most, deepest)
                if self.pool.reserve(seq, extra=len(draft.tokens)):
                    chunks[place] = chunks[place]._replace(draft=draft)
                    budget -= len(draft.tokens)
        self.counters["proposer_us"] += (time.perf_counter_ns() - began) // 1000
        return chunks

    def settle(self, walk: Walk) -> list[tuple[int, int]]:
        """Keeps the accepted path. Returns the moves, from slot to slot, that close its gaps."""
        seq, end, draft = walk.seq, walk.chunk.end, walk.chunk.draft
        path = draft.path(walk.nodes[0])
        if draft.tokens:
            self.counters.update(f"accepted_at_{place}" for place in range(1, len(path) + 1))
            self.counters.update(
                drafts=1, draft_tokens=len(draft.tokens), accepted_tokens=len(path)
            )
        self._observe(seq, seq.tokens[end:])
        if seq.finish_reason:
            return []
        seq.computed += len(path)
        self.pool.publish(seq, end)
        size = self.pool.block_size
        return [
            (seq.slot(end + node, size), seq.slot(end + level, size))
            for level, node in enumerate(path)
            if node != level
        ]

    def _observe(self, seq: Sequence, new: list[int]) -> None:
        began = time.perf_counter_ns()
        drafter = seq.drafter or self.proposer.open(seq.tokens[: seq.prompt_len])
        drafter.extend(new)
        seq.drafter = None if seq.finish_reason else drafter
        self.counters["proposer_us"] += (time.perf_counter_ns() - began) // 1000
