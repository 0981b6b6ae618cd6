"""Continuous batching: which tokens of which sequences the next pass computes. No tensors."""

from collections import Counter, deque
from collections.abc import Collection
from typing import NamedTuple

from abreast.engine.blocks import BlockPool
from abreast.engine.config import EngineConfig
from abreast.engine.proposers.draft import Draft
from abreast.engine.sequence import Sequence


class Chunk(NamedTuple):
    seq: Sequence
    start: int
    end: int
    draft: Draft = Draft()

    @property
    def size(self) -> int:
        return self.limit - self.start

    @property
    def limit(self) -> int:
        """A draft's nodes lie in the cache one after another, whatever the tree's shape."""
        return self.end + len(self.draft.tokens)

    @property
    def samples(self) -> bool:
        return self.end == len(self.seq.tokens)

    @property
    def scored(self) -> range:
        """The positions whose logits give `prompt_logprobs`, each for the token after it."""
        is_wanted = self.seq.params.prompt_logprobs is not None
        return range(self.start, min(self.end, self.seq.prompt_len - 1) if is_wanted else 0)


class Scheduler:
    """`running` and then `waiting` are in order of arrival, and the youngest is preempted.

    So the oldest request always moves on. A prompt that is half done has used up a step's budget,
    and is thus the last one running: decodes come first.
    """

    def __init__(self, config: EngineConfig, pool: BlockPool, counters: Counter[str]) -> None:
        self.config, self.pool, self.counters = config, pool, counters
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []

    def schedule(self) -> list[Chunk]:
        """Returns the chunks of the next step, decodes first."""
        chunks: list[Chunk] = []
        budget, most = self.config.max_num_batched_tokens, self.config.max_num_seqs
        waited = len(self.waiting)
        for seq in self.running:  # preemption shortens the list from its end
            if budget <= 0 or len(chunks) == most:
                break
            # A beam with nothing pending waits for the others of its search.
            if seq.pending and self._make_room(seq):
                chunks.append(self._chunk(seq, budget))
                budget -= chunks[-1].size

        if len(self.waiting) > waited:  # what was just preempted would only push back in
            return chunks
        resumed = len(chunks)
        while self.waiting and budget > 0 and len(chunks) < most:
            seq = self.waiting[0]
            # A whole prompt may be over the budget only if it is the step's first.
            too_long = not self.config.enable_chunked_prefill and seq.pending > budget
            if (too_long and len(chunks) > resumed) or not self._admit(seq):
                break
            chunks.append(self._chunk(seq, budget))
            budget -= chunks[-1].size
        return chunks

    def advance(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            chunk.seq.computed = chunk.end
            self.counters["computed_tokens"] += chunk.size
            self.pool.publish(chunk.seq, chunk.start)

    def replace(self, old: list[Sequence], new: list[Sequence]) -> None:
        """Puts forks in their parents' place. With none, `old` has finished."""
        for seq in new:
            self.pool.hold(seq.blocks)
        place = min(map(self.running.index, old))
        for seq in old:
            self.running.remove(seq)
            self.pool.release(seq)
        self.running[place:place] = new

    def abort(self, request_ids: Collection[int]) -> None:
        """Drops these requests, and frees their blocks."""
        for seq in self.running:
            if seq.request_id in request_ids:
                self.pool.release(seq)
        self.running = [seq for seq in self.running if seq.request_id not in request_ids]
        self.waiting = deque(seq for seq in self.waiting if seq.request_id not in request_ids)

    def preempt(self, seq: Sequence) -> None:
        """Frees a sequence's blocks. Its tokens are kept, and computed again later."""
        self.pool.release(seq)
        self.waiting.appendleft(seq)
        self.counters["preemptions"] += 1

    def _chunk(self, seq: Sequence, budget: int) -> Chunk:
        size = min(seq.pending, budget) if self.config.enable_chunked_prefill else seq.pending
        return Chunk(seq, seq.computed, seq.computed + size)

    def _make_room(self, seq: Sequence) -> bool:
        while not self.pool.reserve(seq):
            self.preempt(youngest := self.running.pop())
            if youngest is seq:
                return False
        return True

    def _admit(self, seq: Sequence) -> bool:
        if seq.params.prompt_logprobs is None:  # the cache holds no logits
            self.pool.adopt_prefix(seq)
        if not self.pool.reserve(seq):
            self.pool.release(seq)
            return False
        if not seq.output_len:
            self.counters["cached_prompt_tokens"] += seq.computed
        self.running.append(self.waiting.popleft())
        return True
