"""The conversations of a trial: when each ran, how long it waited, and what was cached."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from abreast.results.metrics import HIT_RATE, WAIT, goodput_metrics, trial_metrics
from abreast.results.records import Output, Trial
from abreast.results.summary import SteadyState
from abreast.results.workload import Workload
from abreast.worker.arrivals import conversations_of

_LEAST_HIT_RATE = 0.1  # per cent; a ratio needs a figure above 0


class Exchange(NamedTuple):
    """One request and its answer, in microseconds from the start of the trial."""

    arrival: int
    first_token: int
    end: int  # one that failed is held to have lasted as long as the trial
    place: int


class Conversation(NamedTuple):
    """A first request and all that follow it, in their order of arrival."""

    exchanges: list[Exchange]

    @property
    def start(self) -> int:
        return self.exchanges[0].arrival

    @property
    def end(self) -> int:
        return max(each.end for each in self.exchanges)

    @property
    def wait_s(self) -> float:
        """The time during which any of its requests was open. It holds no think time."""
        total = reached = 0
        for each in self.exchanges:
            total += max(0, each.end - max(each.arrival, reached))
            reached = max(reached, each.end)
        return total / 1e6


def conversations_in(trial: Trial, workload: Workload) -> list[Conversation]:
    """Returns them in the workload's order, which is the same in every trial."""
    found = defaultdict[int, list[Exchange]](list)
    for place, first in enumerate(conversations_of(r.follows for r in workload.requests)):
        samples = outputs_of(trial, workload, place)
        arrival, stamps = samples[0].arrival_us, [o.times_us for o in samples if o.times_us]
        unanswered = round(trial.duration_s * 1e6) if samples[0].error else arrival
        first_token = min((times[0] for times in stamps), default=unanswered)
        end = max((times[-1] for times in stamps), default=unanswered)
        found[first].append(Exchange(arrival, first_token, end, place))
    return [Conversation(sorted(exchanges)) for exchanges in found.values()]


def outputs_of(trial: Trial, workload: Workload, place: int) -> list[Output]:
    """Returns those of the request at this place."""
    width = len(trial.outputs) // len(workload.requests)
    return trial.outputs[place * width : (place + 1) * width]


def hit_rate(trial: Trial, workload: Workload) -> float | None:
    """Returns the per cent of prompt tokens that came from a cache, if the target tells."""
    cached = trial.counters.get("cached_prompt_tokens")
    asked = trial.counters.get("prompt_tokens", workload.prompt_tokens)
    return None if cached is None or not asked else 100 * cached / asked


def best_hit_rate(workload: Workload, block: int = 1) -> float:
    """Returns that of a cache that never evicts, and that keeps whole blocks of this size."""
    reusable = sum(request.reusable // block * block for request in workload.requests)
    return 100 * reusable / workload.prompt_tokens


def conversation_metrics(trial: Trial, workload: Workload) -> dict[str, float]:
    """Returns those that a workload has only with conversations, or with prefixes from a file.

    The wait is a plain mean. A geometric one is three times as noisy, since a short conversation's
    wait depends on whom it happens to meet.
    """
    metrics = {}
    if (
        any(r.reusable for r in workload.requests)
        and (rate := hit_rate(trial, workload)) is not None
    ):
        metrics[HIT_RATE] = max(_LEAST_HIT_RATE, rate)
    conversations = conversations_in(trial, workload) if workload.has_conversations else []
    if waits := [wait for each in conversations if (wait := each.wait_s)]:
        metrics[WAIT] = fmean(waits)
        metrics["median_conversation_s"] = median(c.end - c.start for c in conversations) / 1e6
    return metrics


def steady_state(
    trial: Trial, workload: Workload, goodput: Mapping[str, float | None]
) -> SteadyState | None:
    """Returns the figures of the requests that arrived while the load was whole, if any did."""
    width = len(trial.outputs) // len(workload.requests)
    if not (window := _steady_window(conversations_in(trial, workload), not workload.is_timed)):
        return None
    (start, end), seconds = window, (window[1] - window[0]) / 1e6
    if not (within := [o for o in trial.outputs if start <= o.arrival_us < end]):
        return None
    limits = {name: ms for name, ms in goodput.items() if ms}
    metrics = trial_metrics(within, 0, seconds, width) | goodput_metrics(
        within, limits, seconds, width
    )
    tokens = sum(
        bisect_left(o.times_us, end) - bisect_left(o.times_us, start) for o in trial.outputs
    )
    metrics["output_throughput"] = tokens / seconds  # whenever their requests arrived
    del metrics["total_token_throughput"]
    return SteadyState(
        from_s=start / 1e6, to_s=end / 1e6, requests=len(within) / width, metrics=metrics
    )


def _steady_window(
    conversations: Sequence[Conversation], is_closed: bool
) -> tuple[int, int] | None:
    """Returns the stretch of a trial that is neither ramp-up nor drain, if there is any.

    If a conversation starts whenever one ends, the load `is_closed`. It is then whole once those
    that opened the trial have been answered, and until one ends that none replaces. Otherwise it
    builds up until the first one ends, and falls once the last has started.
    """
    last_start, ends = max(c.start for c in conversations), sorted(c.end for c in conversations)
    if is_closed:
        opening = (c.exchanges[0] for c in conversations if c.start < ends[0])
        start = max((each.first_token for each in opening), default=ends[-1])
        end = next((each for each in ends if each > last_start), start)
    else:
        start, end = ends[0], last_start
    return (start, end) if start < end else None
