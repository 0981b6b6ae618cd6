"""A block: the rounds of one case on one launch of the baseline and of the candidate."""

import itertools
import time
from collections.abc import Iterator, Sequence

from abreast.measure.jobs import as_trial, checked, job
from abreast.measure.lineup import Side
from abreast.measure.turns import balanced_orders, take_turns
from abreast.plan.cases import PlannedCase
from abreast.results.records import Interleave, Trial
from abreast.targets.handle import Job

# Waiting for the GPU at a turn's end gives up one step's overlap, so turns there are longer.
_SLICE_S = {"cpu": 0.01, "other": 0.1}
# The warm-up has collected start-up's garbage. What piles up after that is the engine's own cost.
NO_TIDYING = {"collect_garbage": False}


def rounds_within(seconds: float) -> Iterator[int]:
    """The first round always runs; no later one starts that would overrun."""
    began = time.perf_counter()
    for index in itertools.count():
        if index and (time.perf_counter() - began) * (index + 1) / index > seconds:
            return
        yield index


def interleave(case: PlannedCase, sides: Sequence[Side]) -> Interleave:
    stepping = all(side.launch.can_step for side in sides)
    return "steps" if stepping and case.settings.gate.interleave == "steps" else "trials"


def both_loaded(
    case: PlannedCase, sides: Sequence[Side], block: int, seconds: float
) -> Iterator[Trial]:
    jobs = [job(case, side) | NO_TIDYING for side in sides]
    for index, order in zip(rounds_within(seconds), balanced_orders(), strict=False):
        replies = one_round(case, sides, jobs, order)
        for position in order:
            yield from _trial(case, sides[position], replies[position], block, index)


def one_round(
    case: PlannedCase, sides: Sequence[Side], jobs: Sequence[Job], order: tuple[int, int]
) -> list[Job]:
    if interleave(case, sides) == "steps":
        device = (
            "cpu" if all(side.launch.device in ("cpu", "server") for side in sides) else "other"
        )
        slice_s = case.settings.gate.slice or _SLICE_S[device]
        return take_turns([side.worker for side in sides], jobs, order, slice_s)
    replies = {position: sides[position].worker.trial(jobs[position]) for position in order}
    return [replies[0], replies[1]]


def alone(
    case: PlannedCase, side: Side, block: int, seconds: float, rounds: int | None
) -> Iterator[Trial]:
    """One side's half of a block. The side that goes second repeats the first one's `rounds`."""
    work = job(case, side) | NO_TIDYING
    for index in range(rounds) if rounds else rounds_within(seconds / 2):
        yield from _trial(case, side, side.worker.trial(work), block, index)


def _trial(case: PlannedCase, side: Side, reply: Job, block: int, index: int) -> Iterator[Trial]:
    trial = as_trial(case, side, reply, block=block, round=index)
    # The candidate's wrong count is a finding. The baseline's leaves nothing to compare with.
    return checked(case, side, trial, lengths=not side.position)
