"""From the blocks of a comparison to a verdict on each metric and check."""

import statistics
from collections.abc import Iterator, Sequence

from abreast.checks.failures import FAILURES, more_failures, tally
from abreast.checks.outputs import Finding, differs_where_steady, token_counts
from abreast.results.findings import CheckSummary
from abreast.results.metrics import METRICS
from abreast.results.records import Trial
from abreast.results.schema import CaseRecord, MetricSummary, Result, Round
from abreast.results.summarize import case_checks, too_few_samples
from abreast.stats import sequential
from abreast.stats.ratio import spread, typical
from abreast.worker.registry import spec_of


def judged_metrics(
    result: Result, case: CaseRecord, blocks: Sequence[Sequence[Round]], gated: Sequence[str]
) -> Iterator[MetricSummary]:
    sides = [[[pair[side] for pair in block] for block in blocks] for side in (0, 1)]
    trials = [[trial for block in side for trial in block] for side in sides]
    same_work = all(f.status != "failed" for f in _work_done(result, case, *trials).values())
    thin = too_few_samples(trials[0])
    for name, metric in METRICS.items():
        values = [[trial.metrics.get(name, 0.0) for trial in side] for side in trials]
        if not all(value > 0 for side in values for value in side):
            continue
        ours, theirs = ([_mean(block, name) for block in side] for side in sides)
        ratios = [metric.speedup(old, new) for old, new in zip(ours, theirs, strict=True)]
        # With no interval there is no verdict, so a candidate cannot win by doing less.
        bounds = sequential.interval(ratios, result.family) if same_work else None
        yield MetricSummary(
            case=case.name,
            name=name,
            unit=metric.unit,
            baseline=typical(ours),
            candidate=typical(theirs),
            speedup=typical(ratios),
            interval=bounds,
            verdict=sequential.verdict(typical(ratios), bounds, result.margin),
            baseline_target=result.targets[0].name,
            candidate_target=result.targets[1].name,
            baseline_spread=spread(values[0]),
            candidate_spread=spread(values[1]),
            rounds=len(values[0]),
            gated=name in gated,
            launch_speedups=ratios,
            samples=thin.get(name),
        )


def _mean(trials: Sequence[Trial], name: str) -> float:
    """Always a mean of times, so that one long pause costs what it really costs."""
    values = [trial.metrics[name] for trial in trials]
    if METRICS[name].higher_is_better:
        return 1 / statistics.fmean(1 / value for value in values)
    return statistics.fmean(values)


def judged_checks(result: Result, case: CaseRecord, outputs: bool) -> list[CheckSummary]:
    """The candidate is held to whatever the baseline manages itself."""
    if not case.workload.requests:  # a microbenchmark
        return []
    baseline, candidate = (result.trials_of(case.name, target.name) for target in result.targets)
    steady, repeats, matches = case_checks(result, case)
    repeats.gated = outputs and steady.status == "passed"
    # A new random stream changes sampled outputs, and harms nobody.
    matches.gated = (
        outputs
        and case.settings.sampling.temperature == 0
        and (steady.status != "failed" or differs_where_steady(baseline, candidate))
    )
    work = (
        CheckSummary(
            case=case.name, name=name, target=result.targets[1].name, gated=True, **found._asdict()
        )
        for name, found in _work_done(result, case, baseline, candidate).items()
    )
    return [steady, repeats, matches, *work]


def _work_done(
    result: Result, case: CaseRecord, baseline: Sequence[Trial], candidate: Sequence[Trial]
) -> dict[str, Finding]:
    if not case.workload.requests:
        return {}
    found = {"token-counts": token_counts(case.workload, candidate)}
    if token_counts(case.workload, baseline).status == "failed":  # a server without ignore_eos
        found["token-counts"] = Finding("skipped", "the baseline chooses its own lengths too")
    if any(spec_of(target.engine).is_server for target in result.targets):
        found[FAILURES] = more_failures(tally(baseline), tally(candidate))
    return found
