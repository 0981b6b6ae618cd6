"""Two engines running one trial each, abreast: they take turns, and keep level in tokens."""

import os
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psutil

from abreast.targets.handle import Job, TrialInTurns, Worker
from abreast.worker.clock import on_core


def balanced_orders() -> Iterator[tuple[int, int]]:
    """Yields who goes first: each side once in every two, so that no periodic noise locks on."""
    generator = random.Random()
    while True:
        yield from generator.sample([(0, 1), (1, 0)], 2)


def take_turns(
    workers: Sequence[Worker], jobs: Sequence[Job], opening: Sequence[int], slice_s: float
) -> list[dict[str, Any]]:
    """Runs a job on each side, and returns their replies.

    One side leads for a slice of time, and the other then catches up with it. Two copies of an
    engine thus run the same steps next to each other, and two unlike engines still spread their
    trials over the same stretch of time.
    """
    # A virtual machine's cores differ in speed for seconds at a time, and a thread keeps to its
    # own. So both main threads wake on this one, which the harness leaves as they arrive.
    core = psutil.Process().cpu_num() if hasattr(os, "sched_setaffinity") else None
    with on_core(core):
        trials = {s: workers[s].trial_in_turns(jobs[s] | {"core": core}) for s in opening}
        _alternate(trials, opening, slice_s)
    return [trials[side].reply or {} for side in (0, 1)]


def _alternate(trials: Mapping[int, TrialInTurns], opening: Sequence[int], slice_s: float) -> None:
    orders = balanced_orders()
    order: Sequence[int] = opening
    while any(trial.reply is None for trial in trials.values()):
        leader, follower = (trials[side] for side in order)
        if leader.reply is None and leader.position <= follower.position:
            leader.run(slice_s, follower.position)
        if follower.reply is None and follower.position < leader.position:
            follower.run(0, leader.position)
        order = next(orders)
