"""Faults in what the model sees: chunks, positions, the KV cache and guidance."""

from typing import Any

from abreast.engine import blocks
from abreast.engine.batch import BatchBuilder
from abreast.engine.blocks import BlockPool
from abreast.engine.faults.planting import GUIDANCE, Patches, fault
from abreast.engine.models import guidance
from abreast.engine.scheduler import Chunk, Scheduler
from abreast.engine.sequence import Sequence
from abreast.engine.speculation import Speculator, Walk


def _is_later_chunk(chunk: Chunk) -> bool:
    return 0 < chunk.start < chunk.seq.prompt_len


@fault("chunked prefill")
def positions_restart_at_chunk() -> Patches:
    def positions(real: Any, builder: BatchBuilder, chunk: Chunk) -> list[int]:
        return [p - (chunk.start if _is_later_chunk(chunk) else 0) for p in real(builder, chunk)]

    yield BatchBuilder, "positions", positions


@fault("chunked prefill")
def position_off_by_one_at_chunk() -> Patches:
    def positions(real: Any, builder: BatchBuilder, chunk: Chunk) -> list[int]:
        first, *rest = real(builder, chunk)
        return [first - _is_later_chunk(chunk), *rest]

    yield BatchBuilder, "positions", positions


@fault("chunked prefill")
def chunk_blind_to_earlier_ones() -> Patches:
    def visible(real: Any, builder: BatchBuilder, members: list[Chunk], context: int) -> Any:
        mask = real(builder, members, context)
        for row, chunk in enumerate(members):
            if _is_later_chunk(chunk):
                mask[row, :, : chunk.start] = False
        return mask

    yield BatchBuilder, "visible", visible


@fault("chunked prefill")
def prompt_over_budget_skips_a_token() -> Patches:
    def advance(real: Any, scheduler: Scheduler, chunks: list[Chunk]) -> None:
        real(scheduler, chunks)
        for seq, start, *_ in chunks:
            if not start and seq.pending > scheduler.config.max_num_batched_tokens:
                seq.computed += 1

    yield Scheduler, "advance", advance


@fault("caches")
def evicted_prefix_still_found() -> Patches:
    yield BlockPool, "evict", lambda *_: None


@fault("caches")
def prefix_key_ignores_earlier_blocks() -> Patches:
    yield (
        blocks,
        "block_key",
        lambda real, previous, tokens: real(b"later" if previous else b"", tokens),
    )


@fault("caches")
def preemption_loses_first_token() -> Patches:
    def admit(real: Any, scheduler: Scheduler, seq: Sequence) -> bool:
        admitted = bool(real(scheduler, seq))
        if admitted and seq.output_len:
            seq.computed = max(seq.computed, 1)
        return admitted

    yield Scheduler, "_admit", admit


@fault("caches")
def abort_ignored() -> Patches:
    yield Scheduler, "abort", lambda *_: None


@fault("caches")
def abort_keeps_a_block() -> Patches:
    def abort(real: Any, scheduler: Scheduler, request_ids: set[int]) -> None:
        for seq in (seq for seq in scheduler.running if seq.request_id in request_ids):
            seq.blocks.pop()
        real(scheduler, request_ids)

    yield Scheduler, "abort", abort


@fault("beams and samples")
def shared_block_not_copied() -> Patches:
    yield BlockPool, "unshare", lambda *_: None


@fault("speculation")
def rejected_token_left_in_cache() -> Patches:
    def settle(real: Any, speculator: Speculator, walk: Walk) -> list[tuple[int, int]]:
        moves, seq, size = list(real(speculator, walk)), walk.seq, speculator.pool.block_size
        if not seq.finish_reason and walk.chunk.end < seq.computed < walk.chunk.limit:
            moves.append((seq.slot(seq.computed, size), seq.slot(seq.computed - 1, size)))
        return moves

    yield Speculator, "settle", settle


@fault(GUIDANCE)
def guidance_swapped() -> Patches:
    yield guidance, "mix", lambda real, streams, scales: real(streams.flip(1), scales)
