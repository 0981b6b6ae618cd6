"""The figures of conversations: by turn, by context, in the steady state, and for the cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from abreast.results.cases import CaseRecord
from abreast.results.conversations import (
    Conversation,
    best_hit_rate,
    conversations_in,
    hit_rate,
    steady_state,
)
from abreast.results.records import Trial
from abreast.results.result import Result
from abreast.results.summary import Band, ConversationFigures, SteadyState
from abreast.results.timing import WHOLE_TRIALS
from abreast.results.workload import Workload


def conversation_figures(result: Result) -> Iterator[ConversationFigures]:
    """Yields a row for each target, in each case of the user's own that has conversations."""
    for case in (case for case in result.cases if case.is_main and case.workload.has_conversations):
        for target in result.targets:
            trials = result.trials_of(case.name, target.name)[:WHOLE_TRIALS]
            if trials := [trial for trial in trials if not trial.fatal]:
                own = (each.settings for each in result.launches if each.id == trials[0].launch)
                block = next(own, {}).get("block_size")
                yield _figures(case, trials, block if type(block) is int else None)


def _figures(case: CaseRecord, trials: Sequence[Trial], block: int | None) -> ConversationFigures:
    workload = case.workload
    by_trial = [conversations_in(trial, workload) for trial in trials]
    whole_s = [(each.end - each.start) / 1e6 for found in by_trial for each in found]
    rates = [rate for trial in trials if (rate := hit_rate(trial, workload)) is not None]
    states = (steady_state(trial, workload, case.settings.goodput) for trial in trials)
    lengths = [len(request.prompt) for request in workload.requests]
    return ConversationFigures(
        case=case.name,
        target=trials[0].target,
        conversations=len(by_trial[0]),
        median_s=float(np.median(whole_s)),
        p90_s=float(np.percentile(whole_s, 90)),
        waits_s=[fmean(each.wait_s for each in same) for same in zip(*by_trial, strict=True)],
        cache_hit_rate=fmean(rates) if rates else None,
        best_hit_rate=best_hit_rate(workload),
        block_size=block,
        best_in_blocks=best_hit_rate(workload, block) if block else None,
        ttft_by_turn=_bands(_turns(workload), workload, by_trial),
        ttft_by_context=_bands(lengths, workload, by_trial),
        steady=_mean([each for each in states if each]),
    )


def _turns(workload: Workload) -> list[int]:
    """A sub-agent's first turn is the one after that which started it."""
    turns: list[int] = []
    for request in workload.requests:
        turns.append(1 if request.follows is None else turns[request.follows] + 1)
    return turns


def _bands(
    values: Sequence[int], workload: Workload, by_trial: Sequence[Sequence[Conversation]]
) -> list[Band]:
    """Each band ends at a power of two."""
    found = defaultdict[int, list[tuple[int, float]]](list)
    for each in (e for trial in by_trial for conversation in trial for e in conversation.exchanges):
        if workload.requests[each.place].max_tokens:
            value = values[each.place]
            found[(value - 1).bit_length()].append(
                (value, (each.first_token - each.arrival) / 1000)
            )
    bands = []
    for _, pairs in sorted(found.items()):
        own, times = zip(*pairs, strict=True)
        median, p90 = np.percentile(times, [50, 90]).tolist()
        count = len(pairs) // len(by_trial)
        bands.append(
            Band(first=min(own), last=max(own), requests=count, median_ms=median, p90_ms=p90)
        )
    return bands


def _mean(states: Sequence[SteadyState]) -> SteadyState | None:
    if not states:
        return None
    names = [name for name in states[0].metrics if all(name in each.metrics for each in states)]
    return SteadyState(
        from_s=fmean(each.from_s for each in states),
        to_s=fmean(each.to_s for each in states),
        requests=fmean(each.requests for each in states),
        metrics={name: fmean(each.metrics[name] for each in states) for name in names},
    )
