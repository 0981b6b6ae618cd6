"""Which configuration of a matrix to deploy: the cases that do the same work, best first."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from statistics import fmean

from abreast.analysis.outputs import compare_outputs, failures
from abreast.kinds import KINDS
from abreast.results.cases import CaseRecord
from abreast.results.metrics import METRICS, mean_metrics
from abreast.results.records import Trial
from abreast.results.result import Result
from abreast.results.summary import Configuration, Ranking
from abreast.stats.ranking import PooledError, pooled_error

_FALLBACK = "output_throughput"


def rivals(result: Result) -> list[list[CaseRecord]]:
    """Returns the groups of a run's cases that give one target the same work under other options.

    The load is part of a configuration, so arrivals and concurrency may differ within a group.
    """
    if result.kind != "run" or len(result.targets) > 1:
        return []
    by_work = defaultdict[object, list[CaseRecord]](list)
    for case in (case for case in result.cases if KINDS[case.kind].is_streamed):
        requests = tuple((r.prompt.tobytes(), r.max_tokens, r.seed) for r in case.workload.requests)
        by_work[case.model, case.model_revision, repr(case.settings.sampling), requests].append(
            case
        )
    return [
        cases
        for cases in by_work.values()
        if any(one.settings.options != other.settings.options for one, other in pairwise(cases))
    ]


def rankings(result: Result) -> Iterator[Ranking]:
    """Yields one for each group of rivals, of which two or more have been measured."""
    for cases in rivals(result):
        made = ((case, result.trials_of(case.name, result.targets[0].name)) for case in cases)
        measured = [(c, ts) for c, ts in made if ts and all(t.metrics[_FALLBACK] for t in ts)]
        if len(measured) > 1:
            yield _ranking(result, measured)


def _ranking(result: Result, measured: Sequence[tuple[CaseRecord, list[Trial]]]) -> Ranking:
    name = result.shown_metrics[0]
    if not all(trial.metrics.get(name) for _, trials in measured for trial in trials):
        name = _FALLBACK
    # A pass that was cut short would set one configuration's quiet minute against another's.
    count = min(len(_by_launch(trials)) for _, trials in measured)
    launches = [_by_launch(trials)[:count] for _, trials in measured]
    logs = [[fmean(math.log(t.metrics[name]) for t in ts) for ts in each] for each in launches]
    error = _error(launches, logs) if result.can.is_timed else None
    rows: list[Configuration] = []
    for (case, _), own, own_logs in zip(measured, launches, logs, strict=True):
        row = _configuration(case, own, launches[0][0][0])
        row.metrics[name] = math.exp(fmean(own_logs))
        if rows:
            row.speedup = METRICS[name].speedup(rows[0].metrics[name], row.metrics[name])
            row.interval = error.interval(row.speedup) if error else None
        rows.append(row)
    first, rows = rows[0].case, sorted(rows, key=lambda row: -row.speedup)
    fit = [row for row in rows if row.is_fit]
    lead = error.least_lead(len(fit) - 1) if error else math.inf
    return Ranking(
        metric=name,
        launches=count,
        first=first,
        best=fit[0].case if fit else None,
        tied=[row.case for row in fit[1:] if fit[0].speedup / row.speedup <= lead],
        configurations=rows,
    )


def _by_launch(trials: Sequence[Trial]) -> list[list[Trial]]:
    blocks = defaultdict[int, list[Trial]](list)
    for trial in trials:
        blocks[trial.block].append(trial)
    return list(blocks.values())


def _error(launches: Sequence[list[list[Trial]]], logs: list[list[float]]) -> PooledError | None:
    """Cases that differ only in load share a launch and its noise, so no table holds two."""
    sharing = defaultdict[int, list[list[float]]](list)
    for own, row in zip(launches, logs, strict=True):
        sharing[own[-1][0].launch].append(row)
    return pooled_error([list(filter(None, rows)) for rows in zip_longest(*sharing.values())])


def _configuration(case: CaseRecord, launches: list[list[Trial]], first: Trial) -> Configuration:
    trials = [trial for launch in launches for trial in launch]
    match = compare_outputs(case, first, trials[:1])
    row = Configuration(
        case=case.name,
        metrics=mean_metrics(trials),
        failed_requests=failures(trials)[0] // case.settings.sampling.width,
        outputs_compared=match.compared,
        outputs_differing=match.differing,
    )
    if "goodput_share" in row.metrics:
        least = 100 * case.settings.capacity["share"] - 1e-9
        shares = (fmean(trial.metrics["goodput_share"] for trial in each) for each in launches)
        row.meets_targets = row.metrics["goodput_share"] >= least
        row.launches_missing_targets = sum(share < least for share in shares)
    return row
