"""A comparison's tables as plain text cells."""

from abreast.report import text, verdict
from abreast.report.tables import (
    MANY_CASES,
    Table,
    metric_heading,
    overview,
    shown_metrics,
    without_lone_case,
)
from abreast.results.schema import Result

_SIDES = ["Baseline", "Candidate"]


def metrics_table(result: Result) -> Table:
    last = f"Verdict (margin {text.percent(result.margin)})"
    one_gated = result.gate and len(result.gate.metrics) == 1
    if len(result.cases) > MANY_CASES and one_gated and result.summary.metrics:
        return overview(
            shown_metrics(result),
            {
                verdict.level(result): lambda m: text.interval(m.interval),
                last: lambda m: str(m.verdict),
            },
        )
    rows = [
        [
            metric.case,
            metric_heading(metric.name, metric),
            text.number(metric.baseline),
            text.number(metric.candidate or 0),
            text.signed(verdict.change(metric, metric.speedup or 1)),
            verdict.bounds(metric),
            str(metric.verdict) if metric.gated else f"({metric.verdict})",
        ]
        for metric in shown_metrics(result)
    ]
    headings = ["Case", "Metric", *_SIDES, "Change", verdict.level(result), last]
    return without_lone_case(result, Table(headings, rows, 2))


def footnote(result: Result) -> str | None:
    ungated = any(row[-1].startswith("(") for row in metrics_table(result).rows)
    return "Verdicts in brackets are not gated." if ungated else None


def breakdown_table(result: Result) -> Table:
    rows = []
    for case in result.summary.cases:
        figures = {}
        for phase in case.phases:
            figures[f"{phase.name} steps"] = phase.steps
            figures[f"time per {phase.name} step (ms)"] = phase.step_ms()
        for name, (old, new) in (
            ("peak memory", case.peak_memory_bytes),
            ("peak GPU memory", case.peak_device_memory_bytes),
        ):
            figures[f"{name} (MiB)"] = (old / 2**20, new / 2**20)
        rows += [
            [case.case, name, *map(_amount, pair), text.change(*pair)]
            for name, pair in figures.items()
            if any(pair)
        ]
    return without_lone_case(result, Table(["Case", "In a trial", *_SIDES, "Change"], rows, 2))


def hotspots_table(result: Result) -> Table:
    rows = [
        [
            case.case,
            spot.name,
            spot.kind,
            *(f"{ms:,.2f}" for ms in spot.ms),
            f"{spot.ms[1] - spot.ms[0]:+,.2f}",
        ]
        for case in result.summary.cases
        for spot in case.hotspots
    ]
    headings = ["Case", "Own time under the profiler (ms)", "Kind", *_SIDES, "Change"]
    return without_lone_case(result, Table(headings, rows, 3))


def sides(result: Result) -> str:
    baseline, candidate = result.targets
    return f"Baseline: {baseline.text}. Candidate: {candidate.text}."


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else text.number(value)
