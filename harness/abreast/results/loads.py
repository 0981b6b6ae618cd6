"""How each target bore each load: what failed, and what makes the figures doubtful."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from abreast.measure.jobs import client_is_behind
from abreast.results.metrics import METRICS, least_samples
from abreast.results.records import Trial
from abreast.results.schema import CaseRecord, LoadPoint, Result
from abreast.worker.registry import spec_of


def is_under_load(result: Result, case: CaseRecord) -> bool:
    served = any(spec_of(target.engine).is_server for target in result.targets)
    aimed = any("request_goodput" in trial.metrics for trial in result.trials[:1])
    return bool(case.workload.requests) and (served or case.workload.is_timed or aimed)


def load_points(result: Result) -> Iterator[LoadPoint]:
    for case in (case for case in result.cases if is_under_load(result, case)):
        for target in result.targets:
            if trials := result.trials_of(case.name, target.name):
                shared = set(METRICS).intersection(*(trial.metrics for trial in trials))
                yield LoadPoint(
                    case=case.name,
                    target=target.name,
                    requests=len(trials) * len(case.workload.requests),
                    failures=_failures(case, trials),
                    metrics={
                        name: fmean(t.metrics[name] for t in trials) for name in sorted(shared)
                    },
                )


def _failures(case: CaseRecord, trials: list[Trial]) -> dict[str, int]:
    firsts = (o for trial in trials for o in trial.outputs[:: case.settings.sampling.width])
    return dict(Counter(output.error for output in firsts if output.error).most_common())


def doubts(result: Result) -> Iterator[str]:
    cases = {case.name: case for case in result.cases}
    for target in result.targets:
        points = [point for point in result.summary.loads if point.target == target.name]
        trials = [t for point in points for t in result.trials_of(point.case, target.name)]
        if failures := sum((Counter(point.failures) for point in points), Counter[str]()):
            said = {cause: w for trial in trials for cause, w in trial.failure_details.items() if w}
            causes = "; ".join(
                f"{cause}: {count:,}" + (f", saying {said[cause]!r}" if cause in said else "")
                for cause, count in failures.most_common()
            )
            yield (
                f"{failures.total():,} of {sum(point.requests for point in points):,} requests to "
                f"{target.name} failed ({causes}). They add no tokens, and rank as the slowest."
            )
        yield from _of_trials(target.name, trials, cases)
    thin = [
        metric
        for metric in result.summary.metrics
        if metric.name in result.shown_metrics and metric.samples is not None
    ]
    if thin and result.summary.loads:
        names = ", ".join(dict.fromkeys(metric.name for metric in thin))
        fewest = min(metric.samples or 0 for metric in thin)
        yield (
            f"Too few samples for {names}: a trial has as few as {fewest}, "
            f"and it takes {max(least_samples(m.name) for m in thin)}; raise --num-prompts."
        )


def _of_trials(name: str, trials: list[Trial], cases: dict[str, CaseRecord]) -> Iterator[str]:
    if behind := [trial for trial in trials if client_is_behind(trial)]:
        late_ms = max(trial.counters["client_lag_us"] for trial in behind) / 1000
        busy = max(trial.counters["client_cpu_us"] / 1e6 / trial.duration_s for trial in behind)
        yield (
            f"The client fell behind on {name} (a tenth of the requests left {late_ms:.1f} ms late "
            f"or more, and it was {busy:.0%} busy), and that counts in the latencies; lower the "
            "load, or give the client a core of its own."
        )
    if any(trial.wrong_length(cases[trial.case].workload) for trial in trials):
        yield (
            f"{name} gave other numbers of tokens than were asked for, so it may lack ignore_eos; "
            "compare its figures per token, not per request."
        )
    if any(trial.counters.get("estimated_counts") for trial in trials):
        yield f"{name} reports no token counts, so they are estimated from its text and chunks."
    for trial in trials:
        case, cached = cases[trial.case], trial.counters.get("cached_prompt_tokens", 0)
        meant = case.workload.shares_prefixes or not case.settings.measure.reset_prefix_cache
        if not meant and cached > case.workload.prompt_tokens / 2:
            yield f"{name} found most of the prompts in its prefix cache, so its TTFT is flattered."
