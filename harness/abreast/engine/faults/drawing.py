"""Faults in drawing a token: seeds, sampling settings, penalties and rejection sampling."""

import os
import random
from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from abreast.engine.core import Engine
from abreast.engine.faults.planting import HARMLESS, Patches, fault
from abreast.engine.samplers import race, vectorized
from abreast.engine.scheduler import Chunk, Scheduler
from abreast.engine.sequence import Draw, Sequence
from abreast.engine.speculation import Walk

Rows = list[Sequence]


def _seen_as(change: Callable[[Sequence, Sequence], dict[str, Any]]) -> Patches:
    """The sampler gets a changed copy of each row. `change` has the row, and the one before it."""

    def sample(real: Any, engine: Engine, logits: Any, rows: Rows) -> Any:
        copies = [copy(seq) for seq in rows]
        for place, seq in enumerate(copies):
            changes = change(rows[place], rows[place - 1])
            settings = {
                k: changes.pop(k) for k in list(changes) if hasattr(seq.params, k) and k != "seed"
            }
            vars(seq).update(changes, params=replace(seq.params, **settings))
        return real(engine, logits, copies)

    yield Engine, "sample", sample


def _shifted_stream(shifts: Counter[Sequence]) -> Patches:
    yield race, "stream", lambda real, seq: (*real(seq)[:2], seq.output_len + shifts[seq])


@fault(HARMLESS)
def other_random_stream() -> Patches:
    return _seen_as(lambda seq, _: {"seed": seq.seed ^ 0x5BD1E995})


@fault("seeds")
def seed_ignored() -> Patches:
    return _seen_as(lambda *_: {"seed": random.getrandbits(64)})


@fault("seeds")
def seed_constant() -> Patches:
    return _seen_as(lambda *_: {"seed": 0})


@fault("seeds")
def seed_mixed_with_process_id() -> Patches:
    return _seen_as(lambda seq, _: {"seed": seq.seed + os.getpid()})


@fault("seeds")
def seed_disturbed_by_unseeded_neighbour() -> Patches:
    return _seen_as(
        lambda seq, other: (
            {"seed": other.seed} if other.params.seed is None and not other.params.greedy else {}
        )
    )


@fault("seeds")
def samples_share_a_seed() -> Patches:
    return _seen_as(lambda *_: {"index": 0})


@fault("seeds")
def chunk_uses_random_numbers() -> Patches:
    shifts: Counter[Sequence] = Counter()

    def advance(real: Any, scheduler: Scheduler, chunks: list[Chunk]) -> None:
        shifts.update(chunk.seq for chunk in chunks if not chunk.samples)
        real(scheduler, chunks)

    yield Scheduler, "advance", advance
    yield from _shifted_stream(shifts)


@fault("seeds")
def preemption_uses_random_numbers() -> Patches:
    shifts: Counter[Sequence] = Counter()
    yield (
        Scheduler,
        "preempt",
        lambda real, scheduler, seq: shifts.update([seq]) or real(scheduler, seq),
    )
    yield from _shifted_stream(shifts)


@fault("sampling")
def temperature_10_percent_high() -> Patches:
    return _seen_as(lambda seq, _: {"temperature": seq.params.temperature * 1.1})


@fault("sampling")
def temperature_10_percent_low() -> Patches:
    return _seen_as(lambda seq, _: {"temperature": seq.params.temperature * 0.9})


def _from_neighbour(setting: str) -> Patches:
    def change(seq: Sequence, other: Sequence) -> dict[str, Any]:
        sampled = not (seq.params.greedy or other.params.greedy)
        return {setting: getattr(other.params, setting)} if sampled else {}

    return _seen_as(change)


@fault("sampling")
def temperature_from_wrong_row() -> Patches:
    return _from_neighbour("temperature")


@fault("sampling")
def top_k_from_wrong_row() -> Patches:
    return _from_neighbour("top_k")


@fault("sampling")
def top_p_from_wrong_row() -> Patches:
    return _from_neighbour("top_p")


@fault("sampling")
def min_p_ignored() -> Patches:
    return _seen_as(lambda *_: {"min_p": 0.0})


@fault("sampling")
def top_p_drops_crossing_token() -> Patches:
    def draw(real: Any, weights: Any, rows: Rows) -> Any:
        for row, seq in zip(weights, rows, strict=True):
            if seq.params.top_p < 1 and row.count_nonzero() > 1:
                row[row.where(row > 0, 2).argmin()] = 0
        return real(weights, rows)

    yield race, "draw", draw


@fault("sampling")
def noise_in_half_precision() -> Patches:
    def exponentials(real: Any, *arguments: Any) -> Any:
        uniform = np.exp(-real(*arguments)).astype(np.float16).astype(float)
        return -np.log(uniform.clip(1e-10, 1 - 1e-10))

    yield race, "exponentials", exponentials


@fault("sampling")
def top_k_left_in_reused_slot() -> Patches:
    def finish(real: Any, scheduler: Scheduler, old: Rows, new: Rows) -> None:
        if not new and old[0].params.top_k and scheduler.running[-1] is not old[0]:
            moved = scheduler.running[-1]  # into the gap, as a persistent batch is condensed
            moved.params = replace(moved.params, top_k=old[0].params.top_k)
        real(scheduler, old, new)

    yield Scheduler, "replace", finish


@fault("penalties")
def penalties_ignored_when_sampling() -> Patches:
    none = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
    return _seen_as(lambda seq, _: {} if seq.params.greedy else dict(none))


@fault("penalties")
def penalties_in_other_order() -> Patches:
    repetition, frequency = vectorized.penalize_repetition_, vectorized.penalize_frequency_
    yield vectorized, "penalize_repetition_", lambda _, *arguments: frequency(*arguments)
    yield vectorized, "penalize_frequency_", lambda _, *arguments: repetition(*arguments)


@fault("penalties")
def presence_penalty_counts_prompt() -> Patches:
    return _seen_as(lambda seq, _: {"prompt_len": 0} if seq.params.presence_penalty else {})


@fault("penalties")
def penalty_counts_neighbours_last_token() -> Patches:
    def change(seq: Sequence, other: Sequence) -> dict[str, Any]:
        return {"tokens": [other.tokens[-1], *seq.tokens], "prompt_len": seq.prompt_len + 1}

    return _seen_as(change)


@fault("penalties")
def penalty_leaks_to_neighbour() -> Patches:
    def change(seq: Sequence, other: Sequence) -> dict[str, Any]:
        return (
            {}
            if seq.params.penalized or seq.params.beam_width
            else {"repetition_penalty": other.params.repetition_penalty}
        )

    return _seen_as(change)


def _with_drafts(change: Callable[[Callable[[int], Draw], Draw, int], Draw]) -> Patches:
    """`change` gets a way to draw under another seed, the true draw, and the drafted token."""
    walks: dict[Sequence, Walk] = {}

    def draw(real: Any, engine: Engine, open_walks: list[Walk], logits: Any) -> None:
        walks.clear()
        walks.update((walk.seq, walk) for walk in open_walks)
        real(engine, open_walks, logits)

    def sample(real: Any, engine: Engine, logits: Any, rows: Rows) -> list[Draw]:
        def changed(place: int, true: Draw) -> Draw:
            def again(salt: int) -> Draw:
                other = replace(rows[place], seed=rows[place].seed + salt)
                return Draw(*real(engine, logits[place : place + 1], [other])[0])

            draft, nodes = walks[rows[place]].chunk.draft, walks[rows[place]].nodes
            guesses = [token for token, parent in zip(*draft, strict=True) if parent in nodes]
            return change(again, true, guesses[0]) if guesses else true

        return [changed(place, true) for place, true in enumerate(real(engine, logits, rows))]

    yield Engine, "_draw", draw
    yield Engine, "sample", sample


@fault("speculation")
def wrong_draft_accepted() -> Patches:
    return _with_drafts(
        lambda _, true, guess: true._replace(token=guess) if guess % 4 == 0 else true
    )


@fault("speculation")
def rejection_draws_from_whole_distribution() -> Patches:
    # It should leave out the rejected token, which thus gets a second chance.
    return _with_drafts(lambda again, true, guess: true if true.token == guess else again(1 << 40))


@fault("log-probabilities")
def drafted_logprob_zero() -> Patches:
    def change(_: Any, true: Draw, guess: int) -> Draw:
        return true._replace(logprob=0.0) if true.token == guess and true.logprob else true

    return _with_drafts(change)


@fault("sampling")
def top_p_ignored_with_no_seed_in_the_batch() -> Patches:
    def sample(real: Any, engine: Engine, logits: Any, rows: Rows) -> Any:
        copies = [copy(seq) for seq in rows]
        for seq in copies if all(seq.params.seed is None for seq in rows) else ():
            seq.params = replace(seq.params, top_p=1.0)
        return real(engine, logits, copies)

    yield Engine, "sample", sample


@fault("steering")
def logit_bias_added_twice() -> Patches:
    return _seen_as(lambda seq, _: {"logit_bias": [(t, 2 * b) for t, b in seq.params.logit_bias]})


@fault("steering")
def logit_bias_from_wrong_row() -> Patches:
    return _seen_as(lambda _, other: {"logit_bias": other.params.logit_bias})


@fault("steering")
def allowed_tokens_ignored_when_sampling() -> Patches:
    return _seen_as(lambda seq, _: {} if seq.params.greedy else {"allowed_token_ids": ()})


@fault("steering")
def bad_words_of_several_tokens_ignored() -> Patches:
    return _seen_as(lambda seq, _: {"bad_ids": [ids for ids in seq.bad_ids if len(ids) == 1]})


@fault("steering")
def bad_word_bans_its_last_token_anywhere() -> Patches:
    return _seen_as(lambda seq, _: {"bad_ids": [ids[-1:] for ids in seq.bad_ids]})


@fault("steering")
def bad_words_ignored_inside_a_draft() -> Patches:
    return _seen_as(lambda seq, _: {"bad_ids": ()} if seq.pending else {})
