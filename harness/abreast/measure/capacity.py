"""The highest rate of arrivals, or the most conversations, at which the latency targets are met."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from abreast.errors import BadInput
from abreast.measure.passes import as_trial, job
from abreast.plan.scenarios import MOST_SEARCHED_REQUESTS, Scenario
from abreast.results.conversations import steady_state
from abreast.results.records import Capacity, RateTried, Trial
from abreast.system.stopwatch import awake_s
from abreast.system.terminal import Progress
from abreast.targets.launcher import Side

_RESOLUTION = 1.1
# Arrivals that end before the first request does are only one batch, and overstate the capacity.
_LATENCIES_IN_A_TRY = 5
_FIRST_COUNT = 8  # of conversations at once
_CONVERSATIONS_IN_A_SLOT = 2  # one after the other, so that a try has a steady state


def next_rate(tried: list[RateTried]) -> float | None:
    """Returns the rate to try, if any. It brackets the limit by doubling, then bisects."""
    good = max((step.rate for step in tried if step.met), default=None)
    bad = min((step.rate for step in tried if not step.met), default=None)
    if good and bad:
        return math.sqrt(good * bad) if bad / good > _RESOLUTION else None
    return good * 2 if good else bad / 2 if bad and len(tried) < 4 else None


def next_count(tried: list[RateTried]) -> float | None:
    """Returns likewise the number of conversations to try. It may go down to one."""
    bad = min((step.rate for step in tried if not step.met), default=0)
    rate = next_rate(tried) if any(step.met for step in tried) else bad // 2
    count = round(rate or 0)
    return count if count and all(step.rate != count for step in tried) else None


def search_capacity(
    case: Scenario, side: Side, busiest: Trial, allowed_s: float, progress: Progress
) -> Iterator[Capacity]:
    """Yields the state of the search after each load, starting from the `busiest` trial."""
    settings, began = case.settings, awake_s()
    state = Capacity(
        target=side.launch.target, tried=[], in_conversations=case.workload.replays_conversations
    )
    load: float | None = busiest.metrics["request_throughput"]
    if state.in_conversations:
        load = settings.workload.concurrency or min(_FIRST_COUNT, case.workload.conversations)
    latency_s = busiest.metrics.get("median_e2el_ms", 0) / 1000
    seconds = max(settings.capacity.duration, _LATENCIES_IN_A_TRY * latency_s)
    while load and len(state.tried) < settings.capacity.tries and awake_s() - began < allowed_s:
        progress.announce(f"capacity of {state.target}: trying {load:.3g} {state.unit}")
        probe = (
            _at_once(case, int(load)) if state.in_conversations else _at_rate(case, load, seconds)
        )
        if not probe:
            return
        trial = as_trial(probe, side, side.worker.trial(job(probe, side)))
        if trial.client_is_behind and state.tried:
            yield state.model_copy(update={"client_limited": True})
            return
        share, count = _good_share(probe, trial), len(probe.workload.requests)
        met = share >= settings.capacity.share
        step = RateTried(rate=load, requests=count, good_share=share, met=met)
        yield (state := state.model_copy(update={"tried": [*state.tried, step]}))
        if trial.fatal and not trial.counters.get("overloaded"):
            raise side.worker.failures.gave_out(trial.fatal)
        load = (next_count if state.in_conversations else next_rate)(state.tried)


def _good_share(case: Scenario, trial: Trial) -> float:
    """Of conversations it is the steady state's, since a drain would make up for an overload."""
    workload, limits = case.workload, case.settings.goodput.limits
    steady = steady_state(trial, workload, limits) if workload.replays_conversations else None
    return (steady or trial).metrics["goodput_share"] / 100


def _at_once(case: Scenario, count: int) -> Scenario | None:
    """Returns the case with so many conversations under way, unless its file cannot give them."""
    total = max(case.workload.conversations, _CONVERSATIONS_IN_A_SLOT * count)
    change = {"request_rate": None, "ramp_to": None, "concurrency": count, "conversations": total}
    with suppress(BadInput):  # they have more requests than the limit
        probe = _with(case, change)
        return probe if probe.workload.conversations >= count else None
    return None


def _at_rate(case: Scenario, rate: float, seconds: float) -> Scenario:
    """Returns the case with enough requests to keep that rate up, so that a queue can build."""
    count = min(MOST_SEARCHED_REQUESTS, round(rate * seconds))
    count = max(case.settings.workload.num_prompts, count)
    change = {"request_rate": rate, "ramp_to": None, "concurrency": None, "num_prompts": count}
    return _with(case, change)


def _with(case: Scenario, change: Mapping[str, object]) -> Scenario:
    assert case.rebuild
    wanted = case.settings.workload.model_copy(update=change)
    settings = case.settings.model_copy(update={"workload": wanted})
    return replace(case, settings=settings, workload=case.rebuild(wanted))
