"""From a case's trials to the figures and findings that reports show."""

from collections.abc import Iterator, Sequence

from abreast.checks.findings import CheckSummary
from abreast.checks.outputs import matches_baseline, repeatability
from abreast.measure.records import Launch, Trial
from abreast.metric_names import METRICS
from abreast.results.schema import CaseRecord, MetricSummary, Result
from abreast.stats.ratio import ratio_interval, spread, typical, verdict


def case_metrics(result: Result, case: CaseRecord) -> Iterator[MetricSummary]:
    trials = {target.name: result.trials_of(case.name, target.name) for target in result.targets}
    baseline, *candidates = trials
    # A round that was cut short would set one target's quiet minute against another's noisy one.
    candidates = [name for name in candidates if trials[name]]
    rounds = min(len(trials[name]) for name in (baseline, *candidates))
    for name, metric in METRICS.items():
        if not (ours := _series(trials[baseline][:rounds], name)):
            continue
        alone = MetricSummary(
            case=case.name,
            name=name,
            unit=metric.unit,
            baseline=typical(ours),
            baseline_target=baseline,
            baseline_spread=spread(ours),
            rounds=rounds,
        )
        others = {other: _series(trials[other][:rounds], name) for other in candidates}
        if not any(others.values()):
            yield alone
        for other, theirs in others.items():
            if not theirs:
                continue
            pairs = zip(ours, theirs, strict=True)
            ratios = [metric.speedup(old, new) for old, new in pairs]
            interval = ratio_interval(ratios)
            comparison = {
                "candidate": typical(theirs),
                "candidate_target": other,
                "candidate_spread": spread(theirs),
                "speedup": typical(ratios),
                "interval": interval,
                "verdict": verdict(interval, result.margin),
            }
            yield alone.model_copy(update=comparison)


def _series(trials: Sequence[Trial], name: str) -> list[float]:
    """Empty unless every trial has a value that a ratio can be taken of."""
    values = [trial.metrics.get(name, 0.0) for trial in trials]
    return values if all(value > 0 for value in values) else []


def case_checks(result: Result, case: CaseRecord) -> Iterator[CheckSummary]:
    baseline = result.targets[0]
    greedy = case.settings.sampling.temperature == 0
    for target in result.targets if case.workload.requests else ():
        trials = result.trials_of(case.name, target.name)
        findings = {"repeatability": repeatability(trials)}
        if target is not baseline:
            findings["matches-baseline"] = matches_baseline(
                result.trials_of(case.name, baseline.name),
                trials,
                same_random_stream=greedy or target.engine == baseline.engine,
            )
        for name, finding in findings.items():
            yield CheckSummary(case=case.name, name=name, target=target.name, **finding._asdict())


def unlike_settings(launches: Sequence[Launch]) -> Iterator[str]:
    """Warns of differences between targets that can outweigh the engines themselves."""
    facts: dict[str, Sequence[object]] = {
        "device": [launch.device_name or launch.device for launch in launches],
        "dtype": [launch.settings.get("dtype") for launch in launches],
        "thread count": [launch.threads if launch.device == "cpu" else None for launch in launches],
    }
    for fact, values in facts.items():
        known = {launch.target: v for launch, v in zip(launches, values, strict=True) if v}
        if len(set(known.values())) > 1:
            listed = ", ".join(f"{target}: {value}" for target, value in known.items())
            yield f"The targets differ in {fact} ({listed}), and the speed-up includes that."
