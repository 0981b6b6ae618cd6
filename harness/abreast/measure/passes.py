"""One pass of a case through the loaded sides, alone or in turns, and its answer as a record."""

import math
import os
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from abreast.errors import AbreastError
from abreast.plan.scenarios import Scenario
from abreast.results.metrics import GROWTH, cost_metrics, counter_metrics, goodput_metrics
from abreast.results.records import Profile, Trial, Warmup
from abreast.results.survey import Skip
from abreast.results.workload import Request
from abreast.system import machine
from abreast.system.paths import portable
from abreast.targets.handle import Reply, Slice, TrialInTurns, Worker
from abreast.targets.launcher import Side, file_stem
from abreast.worker.arrivals import Pause
from abreast.worker.clock import on_core
from abreast.worker.http.logged import traits_of
from abreast.worker.job import Job

# Decode steps all look alike, and each adds about a megabyte to a trace.
_PROFILE_TOKENS = 16
_LEAST_OWN_S = 1e-5  # thousands of functions take less, and would fill the result
_WARM_UP_REQUESTS = 64
# Each turn costs a little, in cold caches or in waiting for the GPU. A comparison on a CPU pays
# more of that for less noise; a run's figures are read by themselves too.
_SLICE_S, _SHORT_SLICE_S = 0.1, 0.01
_LONG_SLICE_S = 1.0  # for a server on a GPU, whose queued kernels run on into the other's turn
_SLICES_INSIDE_A_STEP = 3  # shorter turns there cancelled no more noise, and cost more


def job(case: Scenario, side: Side, most_tokens: int | None = None, is_salted: bool = True) -> Job:
    """Returns what a worker needs to run a case. With `most_tokens` it waits for no clock.

    Unless it `is_salted`, a log's bodies go to a server with nothing to keep its cache cold.
    """
    sampling, workload = case.settings.sampling, case.workload
    requests = _to_warm_up(case, side) if most_tokens else workload.requests
    unsalted = {} if is_salted or not requests[0].logged else {"is_salted": False}

    def asked(requests: list[Request], most: int | None) -> list[dict[str, Any]]:
        return [
            case.kind.sent(request, sampling, side.launch.features)
            | {"max_tokens": min(request.max_tokens, most or request.max_tokens)}
            | unsalted
            for request in requests
        ]

    def timing(request: Request) -> dict[str, Any]:
        own = {"after_tokens": request.after_tokens * sampling.width, "follows": request.follows}
        clocked = {"at_us": request.at_us, **vars(request.pause or Pause())}
        return own if most_tokens else own | clocked

    return Job(
        asked(requests, most_tokens),
        list(map(timing, requests)),
        concurrency=case.settings.workload.concurrency,
        backlog=0 if most_tokens else case.settings.workload.backlog,
        history=asked(workload.history, None),
        timeout_s=case.settings.measure.timeout,
        keep_prefix_cache=not case.settings.measure.reset_prefix_cache,
        collect_garbage=True,
        slowdown=case.slowdown_for(side.target)._asdict(),
    )


def _to_warm_up(case: Scenario, side: Side) -> list[Request]:
    """Of a log, it is also one request with each field, so that a refusal comes at once."""
    workload = case.workload
    if side.can.steps_when_told and not (workload.is_timed or workload.replays_conversations):
        return workload.requests
    count = min(_WARM_UP_REQUESTS, 2 * (case.settings.workload.concurrency or 4))
    chosen, seen = list[Request](), set[object]()
    for place, request in enumerate(workload.requests):
        traits = traits_of(request.logged) if request.logged else frozenset()
        if place < count:
            chosen.append(request)
        elif not traits <= seen and len(chosen) < count + _WARM_UP_REQUESTS:
            chosen.append(request.model_copy(update={"follows": None}))
        seen |= traits
    return chosen


def has_warm_up(case: Scenario) -> bool:
    """Returns whether it gets one. The first trial's growth in memory is counted from its end."""
    return bool(case.settings.measure.warmup_tokens) or GROWTH in case.settings.named_metrics


def warm_up_job(case: Scenario, side: Side) -> Job:
    """Returns a short pass that never meets another case's prefixes, whatever the suite keeps.

    Where memory is weighed it is a whole one, or the first trial would touch new pages.
    """
    most = None if _is_weighed(case, side) else case.settings.measure.warmup_tokens
    return replace(job(case, side, most), keep_prefix_cache=False)


def warm_up(case: Scenario, side: Side) -> Warmup:
    """Runs the warm-up. Raises if a server gives out."""
    reply = side.worker.trial(warm_up_job(case, side))
    if reply.get("fatal"):
        raise failure_in(reply, side)
    _growth(case, side)
    return Warmup(**_identity(case, side), duration_s=reply["duration_s"])


def _is_weighed(case: Scenario, side: Side) -> bool:
    """Weighing takes a collection after each pass, so it is done only where it is asked for."""
    return GROWTH in case.settings.named_metrics and not side.target.is_remote


def _growth(case: Scenario, side: Side) -> dict[str, float]:
    """Returns the metric of the side's latest pass, if it is weighed."""
    if not _is_weighed(case, side):
        return {}
    grown = side.worker.ask("weigh", "weighing its memory")["growth_bytes"]
    return {GROWTH: max(1, math.ceil(grown / 2**20))}


def failure_in(reply: Reply, side: Side) -> AbreastError:
    """Returns that of a fatal reply. A server of ours that fails every request is to blame."""
    is_to_blame = bool(side.target.spec.command and reply.get("counters", {}).get("overloaded"))
    return side.worker.failures.went_down(reply["fatal"], reply.get("exit_status"), is_to_blame)


def lacking(case: Scenario, sides: Sequence[Side]) -> Iterator[Skip]:
    """Yields a skip for each side that would not do all that the case asks."""
    for side in sides:
        own, needs = (
            case.workload.unhonoured(side.launch.features, side.launch.ignores),
            case.settings.sampling.needs(),
        )
        needs |= {"unread_tokens"} if case.settings.workload.backlog else set()
        if names := sorted(needs - side.can.settings | own):
            reason = f"{side.target.name} cannot be asked for {' or '.join(names)}"
            yield Skip(case=case.name, target=side.target.name, reason=reason)


def can_take_turns(case: Scenario, sides: Sequence[Side]) -> bool:
    """Returns whether several sides can all pause between steps, and the case lets them."""
    stepping = len(sides) > 1 and all(side.can.takes_turns for side in sides)
    return stepping and case.settings.gate.interleave == "steps" and not are_apart(case, sides)


def are_apart(case: Scenario, sides: Sequence[Side]) -> bool:
    """Returns whether two sides have devices of their own, and so run at once."""
    return len(sides) == 2 and bool(case.settings.gate.devices)


def wants_turns(case: Scenario, sides: Sequence[Side]) -> bool:
    """Returns whether a run takes turns. A server is stopped only if asked, for its latency."""
    asked = case.settings.measure.turns
    return all(side.can.steps_when_told for side in sides) if asked is None else asked


def in_turns(
    case: Scenario,
    sides: Sequence[Side],
    jobs: Sequence[Job],
    order: Sequence[int],
    comparing: bool = True,
) -> list[Reply]:
    """Runs a job on each side, abreast, and returns their replies."""
    on_cpu = all(side.launch.device == "cpu" or side.can.has_front_end for side in sides)
    usual_s = _SHORT_SLICE_S if on_cpu and comparing else _SLICE_S
    if machine.gpus() and not sides[0].can.steps_when_told:
        usual_s = _LONG_SLICE_S
    slice_s = case.settings.gate.slice or usual_s
    by_layer = all(side.launch.shows_layers for side in sides)
    least = Slice(slice_s, _SLICES_INSIDE_A_STEP * slice_s)
    jobs = [replace(work, by_layer=by_layer) for work in jobs]
    return _take_turns([side.worker for side in sides], jobs, order, least)


def as_trial(case: Scenario, side: Side, reply: Reply, block: int = 0, round: int = 0) -> Trial:
    """Returns a worker's reply as a record, with its metrics."""
    with side.worker.failures.if_malformed():
        trial = Trial(**_identity(case, side), block=block, round=round, metrics={}, **reply)
        trial.keep_one_sample(case.workload)
    outputs, duration_s, width = trial.outputs, trial.duration_s, case.settings.sampling.width
    trial.metrics = case.kind.counted(trial, case.workload, width)
    trial.metrics |= goodput_metrics(outputs, case.settings.goodput.limits, duration_s, width)
    trial.metrics |= counter_metrics(trial.counters, duration_s) | cost_metrics(trial, side.launch)
    trial.metrics |= {} if trial.fatal else _growth(case, side)
    return trial


def traces(case: Scenario, sides: Sequence[Side], stem: Path) -> Iterator[Profile]:
    """Saves a torch trace of each side."""
    for side in sides:
        path = _trace_path(stem, side)
        side.worker.trial(replace(job(case, side, _PROFILE_TOKENS), trace=str(path.absolute())))
        yield Profile(**_identity(case, side), path=portable(path))


def profiles(case: Scenario, sides: Sequence[Side], stem: Path) -> Iterator[Profile]:
    """Saves traces, and yields the own time of each operator and function.

    The sides take turns where they can: passes made apart would differ most in what is largest.
    """
    paths = [_trace_path(stem, side) for side in sides]
    jobs = [
        replace(job(case, side, _PROFILE_TOKENS), profile=str(path.absolute()))
        for side, path in zip(sides, paths, strict=True)
    ]
    if can_take_turns(case, sides):
        rounds = [in_turns(case, sides, jobs, order) for order in ((0, 1), (1, 0))]
    else:
        rounds = [[side.worker.trial(work) for side, work in zip(sides, jobs, strict=True)]]
    for side, path, replies in zip(sides, paths, zip(*rounds, strict=True), strict=True):
        seconds: dict[str, dict[str, float]] = defaultdict(dict)
        for reply in replies:
            for kind, times in reply["own_times"].items():
                for name, spent in times.items():
                    if spent > _LEAST_OWN_S:
                        seconds[kind][name] = seconds[kind].get(name, 0) + spent / len(replies)
        saved = portable(path) if replies[0]["own_times"]["operator"] else None
        yield Profile(**_identity(case, side), path=saved, own_times_s=seconds)


def _trace_path(stem: Path, side: Side) -> Path:
    return Path(f"{stem}.{file_stem(side.target.position, side.target.engine)}.pt.trace.json")


def _identity(case: Scenario, side: Side) -> dict[str, Any]:
    return {"case": case.name, "target": side.launch.target, "launch": side.launch.id}


def balanced_orders(count: int = 2) -> Iterator[tuple[int, ...]]:
    """Yields orders in which each side leads once in every `count`, in no periodic pattern."""
    generator = random.Random()
    rotations = [(*range(first, count), *range(first)) for first in range(count)]
    while True:
        yield from generator.sample(rotations, count)


def _take_turns(
    workers: Sequence[Worker], jobs: Sequence[Job], opening: Sequence[int], least: Slice
) -> list[dict[str, Any]]:
    """Runs a job on each side, and returns their replies.

    One side leads for a slice of time, and the others then catch up with it. Two copies of an
    engine thus run the same steps next to each other, and two unlike engines still spread their
    trials over the same stretch of time.
    """
    # A virtual machine's cores differ in speed for seconds at a time, and a thread keeps to its
    # own. So all main threads wake on this one, which the harness leaves as they arrive.
    core = psutil.Process().cpu_num() if hasattr(os, "sched_setaffinity") else None
    with on_core(core):
        trials = {s: workers[s].trial_in_turns(replace(jobs[s], core=core)) for s in opening}
        _alternate(trials, opening, least)
    return [trials[side].reply or {} for side in sorted(trials)]


def _alternate(trials: Mapping[int, TrialInTurns], opening: Sequence[int], least: Slice) -> None:
    orders = balanced_orders(len(trials))
    order: Sequence[int] = opening
    while any(trial.reply is None for trial in trials.values()):
        leader, *followers = (trials[side] for side in order)
        furthest = max(follower.position for follower in followers)
        if leader.reply is None and leader.position <= furthest:
            leader.run(furthest, least)
        for follower in followers:
            if follower.reply is None and follower.position < leader.position:
                follower.run(leader.position)
        order = next(orders)
