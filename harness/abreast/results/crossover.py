"""The speed-up as concurrency grows, where a suite varies it."""

from collections import defaultdict

from abreast.results.schema import Crossover, Result


def crossovers(result: Result) -> list[Crossover]:
    """A curve for each candidate and each choice on the other axes, in the first metric."""
    loads = {case.name: case.settings.workload.concurrency for case in result.cases}
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for metric in result.summary.metrics:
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
