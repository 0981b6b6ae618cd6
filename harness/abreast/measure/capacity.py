"""The highest rate of arrivals at which enough requests meet the latency targets."""

import math
from collections.abc import Iterator
from dataclasses import replace

from abreast.measure.passes import as_trial, job
from abreast.plan.scenarios import MOST_SEARCHED_REQUESTS, Scenario
from abreast.results.records import Capacity, RateTried, Trial
from abreast.system.stopwatch import awake_s
from abreast.system.terminal import Progress
from abreast.targets.launcher import Side

_RESOLUTION = 1.1
# Arrivals that end before the first request does are only one batch, and overstate the capacity.
_LATENCIES_IN_A_TRY = 5


def next_rate(tried: list[RateTried]) -> float | None:
    """Returns the rate to try, if any. It brackets the limit by doubling, then bisects."""
    good = max((step.rate for step in tried if step.met), default=None)
    bad = min((step.rate for step in tried if not step.met), default=None)
    if good and bad:
        return math.sqrt(good * bad) if bad / good > _RESOLUTION else None
    return good * 2 if good else bad / 2 if bad and len(tried) < 4 else None


def search_capacity(
    case: Scenario, side: Side, busiest: Trial, allowed_s: float, progress: Progress
) -> Iterator[Capacity]:
    """Yields the state of the search after each rate, starting from the `busiest` trial."""
    settings, began = case.settings, awake_s()
    tried: list[RateTried] = []
    rate: float | None = busiest.metrics["request_throughput"]
    latency_s = busiest.metrics["median_e2el_ms"] / 1000
    seconds = max(settings.capacity.duration, _LATENCIES_IN_A_TRY * latency_s)
    while rate and len(tried) < settings.capacity.tries and awake_s() - began < allowed_s:
        progress.announce(f"capacity of {side.launch.target}: trying {rate:.3g} requests/s")
        probe = _at_rate(case, rate, seconds)
        trial = as_trial(probe, side, side.worker.trial(job(probe, side)))
        if trial.client_is_behind and tried:
            yield Capacity(target=side.launch.target, tried=tried, client_limited=True)
            return
        share = trial.metrics["goodput_share"] / 100
        met, count = share >= settings.capacity.share, len(probe.workload.requests)
        tried = [*tried, RateTried(rate=rate, requests=count, good_share=share, met=met)]
        yield Capacity(target=side.launch.target, tried=tried)
        if trial.fatal and not trial.counters.get("overloaded"):
            raise side.worker.failures.gave_out(trial.fatal)
        rate = next_rate(tried)


def _at_rate(case: Scenario, rate: float, seconds: float) -> Scenario:
    """Returns the case with enough requests to keep that rate up, so that a queue can build."""
    assert case.rebuild
    wanted = case.settings.workload
    count = max(wanted.num_prompts, min(MOST_SEARCHED_REQUESTS, round(rate * seconds)))
    change = {"request_rate": rate, "ramp_to": None, "concurrency": None, "num_prompts": count}
    wanted = wanted.model_copy(update=change)
    settings = case.settings.model_copy(update={"workload": wanted})
    return replace(case, settings=settings, workload=case.rebuild(wanted))
