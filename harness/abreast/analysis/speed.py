"""Each metric of a case, for the baseline and each candidate: the speed-up and its interval."""

import operator
from collections.abc import Iterator, Sequence
from statistics import fmean

from abreast.analysis.outputs import failures
from abreast.analysis.stopping import launches_of, rule_of
from abreast.results.cases import CaseRecord
from abreast.results.metrics import METRICS, Metric, latencies_ms, least_samples
from abreast.results.records import Trial, unlike_lengths
from abreast.results.result import Result
from abreast.results.summary import MetricSummary
from abreast.results.timing import Round
from abreast.stats import ratio
from abreast.stats.ratio import ratio_interval, spread, typical

# A goodput of zero has no ratio. On such a launch it counts as this share of the other side's.
_LEAST_RATIO = 0.01
# Launches with a zero agree exactly, and so look certain however few requests they rest on.
_LEAST_GOOD_REQUESTS = 10
_NEARLY_ONE = 1.1  # token in a chunk: one that ends inside a character waits for the next


def by_round(result: Result, case: CaseRecord) -> Iterator[MetricSummary]:
    """Yields the rows of a run or an import, whose evidence is a ratio for each round."""
    trials = {target.name: result.trials_of(case.name, target.name) for target in result.targets}
    baseline, *candidates = trials
    # A round that was cut short would set one target's quiet minute against another's noisy one.
    candidates = [name for name in candidates if trials[name]]
    rounds = min(len(trials[name]) for name in (baseline, *candidates))
    whole = {name: made[:rounds] for name, made in trials.items()}
    thin = _too_few_samples(whole[baseline])
    firsts = {
        c: (trials[baseline][0].counters, trials[c][0].counters) for c in candidates if rounds
    }
    for name, metric in METRICS.items():
        if not (ours := _series(whole[baseline], name)):
            continue
        alone = _baseline_row(result, case, name, ours, ours, thin)
        others = {other: _series(whole[other], name) for other in candidates}
        if not any(others.values()):
            yield alone
        for other, theirs in others.items():
            if not theirs:
                continue
            row = _with_candidate(alone, other, theirs, theirs)
            if all(ours + theirs) and not unlike_lengths(*firsts[other]):
                ratios = [metric.speedup(old, new) for old, new in zip(ours, theirs, strict=True)]
                fair = not result.unpaired and failures(whole[other]) <= failures(whole[baseline])
                row.speedup = typical(ratios)
                has_interval = fair and result.can.is_timed and not metric.of_launch
                row.interval = ratio_interval(ratios) if has_interval else None
                row.verdict = ratio.verdict(row.interval, result.margin_of(case.name, name))
            yield row


def by_launch(result: Result, case: CaseRecord, same_work: bool) -> Iterator[MetricSummary]:
    """Yields the rows of a comparison, whose evidence is a ratio for each launch.

    Unless the sides did the `same_work` there is no interval, so that none wins by doing less.
    """
    blocks, rule, gated = (
        result.rounds_by_block(case.name),
        rule_of(result),
        result.gated_in(case),
    )
    sides = [[[pair[side] for pair in block] for block in blocks] for side in (0, 1)]
    trials = [[trial for block in side for trial in block] for side in sides]
    thin = _too_few_samples(trials[0])
    for name, metric in METRICS.items():
        values = [_series(side, name) for side in trials]
        if not (all(values) and any(map(any, values))):
            continue
        ours, theirs = ([_mean(block, name) for block in side] for side in sides)
        ratios = [_ratio(metric, old, new) for old, new in zip(ours, theirs, strict=True)]
        is_sure = all(ours + theirs) or max(map(_good_requests, trials)) >= _LEAST_GOOD_REQUESTS
        row = _baseline_row(result, case, name, ours, values[0], thin)
        row = _with_candidate(row, result.targets[1].name, theirs, values[1])
        row.gated = name in gated
        if (margin := result.margin_of(case.name, name)) != result.margin:
            row.margin = margin
        row.launch_speedups, row.launch_rounds = ratios, list(map(len, blocks))
        row.round_noise = ratio.noise([_of_rounds(block, name) for block in blocks]).rounds
        row.speedup, row.verdict = typical(ratios), "inconclusive"
        if same_work and is_sure and gated:
            estimate = rule.estimate(launches_of(result, row), row.margin, result.is_cost(row))
            _, row.interval, row.verdict, row.basis, *_ = estimate
        if row.verdict == "faster" and abs(typical(ours) - typical(theirs)) < metric.trifle:
            row.verdict = "equivalent"  # from 2 MiB to 1 is a large ratio, and only rounding
        if not any(theirs):
            row.speedup, row.interval = 0.0, row.interval and (0.0, row.interval[1])
        yield row


def _baseline_row(
    result: Result,
    case: CaseRecord,
    name: str,
    means: list[float],
    rounds: list[float],
    thin: dict[str, int],
) -> MetricSummary:
    return MetricSummary(
        case=case.name,
        name=name,
        unit=METRICS[name].unit,
        baseline=typical(means),
        baseline_target=result.targets[0].name,
        baseline_spread=spread(rounds),
        rounds=len(rounds),
        samples=thin.get(name),
        tokens_per_chunk=_tokens_per_chunk(result, case) if name.endswith("_itl_ms") else None,
    )


def _tokens_per_chunk(result: Result, case: CaseRecord) -> float | None:
    """Returns the most of any server in a trial of the case, if that is clearly over one."""
    firsts = (t for target in result.targets for t in result.trials_of(case.name, target.name)[:1])
    served = [trial for trial in firsts if "client_cpu_us" in trial.counters]
    shares = (sum(o.count for o in t.outputs) / max(1, t.counters["steps"]) for t in served)
    return most if (most := max(shares, default=1)) > _NEARLY_ONE else None


def _with_candidate(
    row: MetricSummary, target: str, means: list[float], rounds: list[float]
) -> MetricSummary:
    figures = {"candidate": typical(means), "candidate_spread": spread(rounds)}
    return row.model_copy(update=figures | {"candidate_target": target})


def _series(trials: Sequence[Trial], name: str) -> list[float]:
    """Returns a metric's values, or none unless every trial has one."""
    values = [trial.metrics.get(name, -1.0) for trial in trials]
    return values if all(v > 0 or (v == 0 and METRICS[name].may_be_zero) for v in values) else []


def _mean(trials: Sequence[Trial], name: str) -> float:
    """Returns a mean of times, so that one long pause costs what it really costs."""
    values = [trial.metrics[name] for trial in trials]
    if METRICS[name].may_be_zero:  # where trials count other amounts of work
        seconds = [trial.duration_s for trial in trials]
        return sum(map(operator.mul, values, seconds)) / sum(seconds)
    if METRICS[name].higher_is_better:
        return 1 / fmean(1 / value for value in values)
    return fmean(values)


def _of_rounds(block: Sequence[Round], name: str) -> list[float]:
    return [_ratio(METRICS[name], old.metrics[name], new.metrics[name]) for old, new in block]


def _ratio(metric: Metric, old: float, new: float) -> float:
    if old and new:
        return metric.speedup(old, new)
    return _LEAST_RATIO if old else 1 / _LEAST_RATIO if new else 1


def _good_requests(trials: Sequence[Trial]) -> int:
    return round(sum(trial.metrics["request_goodput"] * trial.duration_s for trial in trials))


def _too_few_samples(trials: Sequence[Trial]) -> dict[str, int]:
    counts = {k: len(v) for trial in trials[:1] for k, v in latencies_ms(trial.outputs).items()}
    by_name = {name: counts.get(name.split("_")[1], 0) for name in METRICS}
    return {name: count for name, count in by_name.items() if 0 < count < least_samples(name)}
