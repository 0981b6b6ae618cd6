"""The figures beside a verdict: where the time went, what proposers and servers did."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from statistics import fmean

from abreast.kinds import KINDS
from abreast.results.cases import CaseRecord
from abreast.results.metrics import mean_metrics
from abreast.results.records import Profile, Trial
from abreast.results.result import Result
from abreast.results.summary import (
    CaseSummary,
    Crossover,
    Drafting,
    Hotspot,
    LoadPoint,
    MetricSummary,
    Phase,
)
from abreast.stats.ratio import noise

_HOTSPOTS = 5  # of each kind


def _count(trial: Trial, name: str) -> int:
    return trial.counters.get(name, 0)


def has_memory(trial: Trial) -> bool:
    """Returns False for a server at a URL. Earlier releases stored its client's memory there."""
    return "client_cpu_us" not in trial.counters or "peak_memory_mib" in trial.metrics


def explain(result: Result, case: CaseRecord) -> Iterator[CaseSummary]:
    """Yields how a case of a comparison was measured, once it has a whole round."""
    if not (blocks := result.rounds_by_block(case.name)):
        return

    def means(figure: Callable[[Trial], float]) -> tuple[float, float]:
        ours, theirs = (
            fmean(fmean(figure(pair[side]) for pair in block) for block in blocks)
            for side in (0, 1)
        )
        return ours, theirs

    closed = [block for block in result.blocks if block.case == case.name]
    scatter = noise([[old.duration_s / new.duration_s for old, new in block] for block in blocks])
    prefill = Phase(
        name="prefill",
        steps=means(lambda trial: _count(trial, "prefill_steps")),
        ms=means(lambda trial: _count(trial, "prefill_us") / 1000),
    )
    decode = Phase(
        name="decode",
        steps=means(lambda trial: _count(trial, "steps") - _count(trial, "prefill_steps")),
        ms=means(lambda trial: trial.duration_s * 1000 - _count(trial, "prefill_us") / 1000),
    )
    in_process = all("prefill_steps" in trial.counters for trial in blocks[0][0])
    yield CaseSummary(
        case=case.name,
        interleave=closed[-1].interleave if closed else None,
        launches=len(blocks),
        rounds=sum(map(len, blocks)),
        measured_s=sum(block.duration_s for block in closed),
        round_noise=scatter.rounds,
        launch_noise=scatter.launches,
        phases=[prefill, decode] if in_process else [],
        peak_memory_bytes=means(lambda trial: trial.peak_memory_bytes if has_memory(trial) else 0),
        peak_device_memory_bytes=means(lambda trial: trial.peak_device_memory_bytes or 0),
        hotspots=list(_hotspots(result, case)),
    )


def _hotspots(result: Result, case: CaseRecord) -> Iterator[Hotspot]:
    profiles: dict[str, Profile] = {p.target: p for p in result.profiles if p.case == case.name}
    if len(profiles) < 2:
        return
    ours, theirs = (profiles[target.name].own_times_s for target in result.targets)
    for kind in sorted(ours.keys() | theirs.keys(), reverse=True):
        old, new = ours.get(kind, {}), theirs.get(kind, {})
        spots = [
            Hotspot(kind=kind, name=name, ms=(old.get(name, 0) * 1000, new.get(name, 0) * 1000))
            for name in sorted(old.keys() | new.keys())
        ]
        yield from sorted(spots, key=lambda spot: -abs(spot.ms[1] - spot.ms[0]))[:_HOTSPOTS]


def drafting(result: Result, case: str) -> Iterator[Drafting]:
    """Yields a row for each target that speculates."""
    for target in result.targets:
        total: Counter[str] = Counter()
        for trial in result.trials_of(case, target.name):
            total.update(trial.counters)
        if not (drafts := total["drafts"]) and "proposer_us" not in total:
            continue
        reached = takewhile(bool, (total[f"accepted_at_{place}"] for place in count(1)))
        yield Drafting(
            case=case,
            target=target.name,
            acceptance_rate=total["accepted_tokens"] / max(1, total["draft_tokens"]),
            acceptance_by_position=[accepted / drafts for accepted in reached],
            mean_accepted_length=1 + total["accepted_tokens"] / max(1, drafts),
            proposer_step_ms=total["proposer_us"] / 1000 / total["steps"] or None,
        )


def crossovers(result: Result, metrics: Sequence[MetricSummary]) -> list[Crossover]:
    """Returns a curve for each candidate and each choice on the other axes, in the first metric."""
    loads = {case.name: case.settings.workload.concurrency for case in result.cases}
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for metric in metrics:
        load = loads[metric.case]
        if load and metric.speedup and metric.name == result.shown_metrics[0]:
            axes = [a for a in metric.case.split(",") if not a.startswith("concurrency=")]
            who = [str(metric.candidate_target)] if len(result.targets) > 2 or not axes else []
            curves[", ".join(who + axes)][load] = metric.speedup
    return [
        Crossover(
            series=series,
            concurrency=sorted(curve),
            speedups=[curve[load] for load in sorted(curve)],
            falls_below_1_at=next((load for load in sorted(curve) if curve[load] < 1), None),
        )
        for series, curve in curves.items()
        if len(curve) > 1
    ]


def load_points(result: Result) -> Iterator[LoadPoint]:
    """Yields a row for each target in each case with a server, arrivals or latency targets."""
    for case in (case for case in result.cases if _is_under_load(result, case)):
        for target in result.targets:
            if trials := result.trials_of(case.name, target.name):
                yield LoadPoint(
                    case=case.name,
                    target=target.name,
                    requests=len(trials) * len(case.workload.requests),
                    failures=_failures(case, trials),
                    metrics=mean_metrics(trials),
                )


def _is_under_load(result: Result, case: CaseRecord) -> bool:
    served = result.can.has_front_end
    aimed = any("request_goodput" in trial.metrics for trial in result.trials[:1])
    return KINDS[case.kind].has_outputs and (served or case.workload.is_timed or aimed)


def _failures(case: CaseRecord, trials: list[Trial]) -> dict[str, int]:
    firsts = (o for trial in trials for o in trial.outputs[:: case.settings.sampling.width])
    return dict(Counter(output.error for output in firsts if output.error).most_common())
