"""Faults after the draw: log-probabilities, beams and stopping."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from abreast.engine.beam import BeamSearch
from abreast.engine.core import Engine, Step
from abreast.engine.faults.planting import Patches, fault
from abreast.engine.scheduler import Chunk, Scheduler
from abreast.engine.sequence import Draw, Sequence
from abreast.engine.speculation import Speculator, Walk
from abreast.engine.stopping import Stopper


def _when_finished(change: Callable[[Sequence, Step], object]) -> Patches:
    def step(real: Any, engine: Engine) -> Step:
        done: Step = real(engine)
        for seq in list(done.finished):
            change(seq, done)
        return done

    yield Engine, "step", step


def _added_to_sum(extra: Callable[[Sequence], float]) -> Patches:
    def change(seq: Sequence, _: Step) -> None:
        seq.cumulative_logprob += extra(seq)

    return _when_finished(change)


@fault("log-probabilities")
def running_sum_absurd() -> Patches:
    return _added_to_sum(lambda seq: seq.cumulative_logprob * 2**seq.output_len)


@fault("log-probabilities")
def running_sum_counts_first_token_twice() -> Patches:
    return _added_to_sum(lambda seq: seq.draws[0].logprob or 0)


@fault("log-probabilities")
def logprob_nan_under_top_k() -> Patches:
    def change(seq: Sequence, _: Step) -> None:
        if seq.params.top_k:
            seq.draws[-1] = seq.draws[-1]._replace(logprob=math.nan)

    return _when_finished(change)


def _shifted_for(marked: Callable[[list[Chunk]], Iterable[Sequence]]) -> Patches:
    affected: set[Sequence] = set()

    def change(seq: Sequence, _: Step) -> None:
        if seq in affected:
            seq.draws = seq.draws[1:] + seq.draws[:1]

    def advance(real: Any, scheduler: Scheduler, chunks: list[Chunk]) -> None:
        affected.update(marked(chunks))
        real(scheduler, chunks)

    yield Scheduler, "advance", advance
    yield from _when_finished(change)


@fault("log-probabilities")
def logprobs_shifted_by_chunking() -> Patches:
    return _shifted_for(lambda chunks: (chunk.seq for chunk in chunks if not chunk.samples))


@fault("log-probabilities")
def logprobs_shifted_by_preemption() -> Patches:
    return _shifted_for(lambda chunks: (c.seq for c in chunks if c.seq.output_len and not c.start))


@fault("beams and samples")
def beams_duplicated() -> Patches:
    yield BeamSearch, "candidates", lambda real, search: [c for c in real(search) for _ in range(2)]


@fault("beams and samples")
def beam_from_wrong_parent() -> Patches:
    def candidates(real: Any, search: BeamSearch) -> list[tuple[Sequence, Draw]]:
        beams = search.beams
        return [(beams[beams.index(parent) - 1], draw) for parent, draw in real(search)]

    yield BeamSearch, "candidates", candidates


@fault("beams and samples")
def beams_worst_first() -> Patches:
    def change(seq: Sequence, _: Step) -> None:
        if seq.params.beam_width:
            seq.index = seq.params.beam_width - 1 - seq.index

    return _when_finished(change)


def _late_in_a_draft(reason: str) -> Patches:
    """A sequence that ends on a drafted token keeps the draft's next one too."""

    def settle(real: Any, speculator: Speculator, walk: Walk) -> Any:
        seq, draft = walk.seq, walk.chunk.draft
        accepted = len(seq.tokens) - walk.chunk.end == len(draft.path(walk.nodes[0]))
        bonus = reason == "length" and len(seq.tokens) - walk.chunk.end > 1
        if seq.finish_reason == reason and (accepted or bonus):
            seq.append(seq.draws[-1])
        return real(speculator, walk)

    yield Speculator, "settle", settle


@fault("stopping")
def draft_runs_past_max_tokens() -> Patches:
    return _late_in_a_draft("length")


@fault("stopping")
def draft_runs_past_stop() -> Patches:
    return _late_in_a_draft("stop")


@fault("stopping")
def ids_left_after_stop_string() -> Patches:
    def change(seq: Sequence, _: Step) -> None:
        if seq.params.stop and seq.finish_reason == "stop":
            seq.append(seq.draws[-1])

    return _when_finished(change)


@fault("stopping")
def first_listed_stop_string_wins() -> Patches:
    def meets(real: Any, stopper: Stopper, seq: Sequence) -> bool:
        params, text = seq.params, seq.text
        for stop in params.stop:
            seq.params, seq.text = replace(params, stop=(stop,)), text
            if found := bool(real(stopper, seq)):
                break
        seq.params = params
        return found

    yield Stopper, "meets_stop_string", meets


def _request_changed(**changes: Any) -> Patches:
    def add(real: Any, engine: Engine, request_id: int, prompt: list[int], params: Any) -> None:
        real(engine, request_id, prompt, replace(params, **changes))

    yield Engine, "add_request", add


@fault("stopping")
def min_tokens_ignored() -> Patches:
    return _request_changed(min_tokens=0)


@fault("stopping")
def end_of_sequence_ignored() -> Patches:
    return _request_changed(ignore_eos=True)


@fault("stopping")
def one_token_request_returned_twice() -> Patches:
    return _when_finished(
        lambda seq, step: step.finished.extend([seq] if seq.output_len == 1 else [])
    )
