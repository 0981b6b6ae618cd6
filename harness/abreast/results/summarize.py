"""From a case's trials to the figures and findings that reports show."""

from collections.abc import Iterator, Sequence

from abreast.checks.failures import tally
from abreast.checks.outputs import matches_baseline, repeatability
from abreast.results.findings import CheckSummary
from abreast.results.metrics import METRICS, latencies_ms, least_samples
from abreast.results.records import Launch, Trial
from abreast.results.schema import CaseRecord, MetricSummary, Result
from abreast.stats.ratio import ratio_interval, spread, typical, verdict


def case_metrics(result: Result, case: CaseRecord) -> Iterator[MetricSummary]:
    trials = {target.name: result.trials_of(case.name, target.name) for target in result.targets}
    baseline, *candidates = trials
    # A round that was cut short would set one target's quiet minute against another's noisy one.
    candidates = [name for name in candidates if trials[name]]
    rounds = min(len(trials[name]) for name in (baseline, *candidates))
    counted = {name: own[:rounds] for name, own in trials.items()}
    thin = too_few_samples(counted[baseline])
    for name, metric in METRICS.items():
        if not (ours := _series(counted[baseline], name)):
            continue
        alone = MetricSummary(
            case=case.name,
            name=name,
            unit=metric.unit,
            baseline=typical(ours),
            baseline_target=baseline,
            baseline_spread=spread(ours),
            rounds=rounds,
            samples=thin.get(name),
        )
        others = {other: _series(counted[other], name) for other in candidates}
        if not any(others.values()):
            yield alone
        for other, theirs in others.items():
            if not theirs:
                continue
            comparison: dict[str, object] = {
                "candidate": typical(theirs),
                "candidate_target": other,
                "candidate_spread": spread(theirs),
            }
            if all(ours + theirs):
                ratios = [metric.speedup(old, new) for old, new in zip(ours, theirs, strict=True)]
                fair = not result.unpaired and tally(counted[other]) <= tally(counted[baseline])
                interval = ratio_interval(ratios) if fair else None
                comparison |= {"speedup": typical(ratios), "interval": interval}
                comparison["verdict"] = verdict(interval, result.margin)
            yield alone.model_copy(update=comparison)


def _series(trials: Sequence[Trial], name: str) -> list[float]:
    """Empty unless every trial has a value. Only goodput can truly be zero."""
    values = [trial.metrics.get(name, -1.0) for trial in trials]
    return values if all(v > 0 or (v == 0 and "goodput" in name) for v in values) else []


def too_few_samples(trials: Sequence[Trial]) -> dict[str, int]:
    counts = {k: len(v) for trial in trials[:1] for k, v in latencies_ms(trial.outputs).items()}
    own = {name: counts.get(name.split("_")[1], 0) for name in METRICS}
    return {name: count for name, count in own.items() if 0 < count < least_samples(name)}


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
