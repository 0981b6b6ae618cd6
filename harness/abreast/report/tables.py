"""What the reports of all kinds choose alike: their metrics, the shape of tables, and the plot."""

from collections.abc import Callable, Mapping

from abreast.report import text
from abreast.report.blocks import Table
from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.summary import MetricSummary

MANY_CASES = 4  # with more, a table has a row for each case instead of each metric


def metric_heading(name: str, summary: MetricSummary | None) -> str:
    unit = summary.unit if summary else METRICS[name].unit
    thin = f"; only {summary.samples} samples" if summary and summary.samples else ""
    return f"{text.metric_title(name)} ({unit}{thin})"


def shown_metrics(result: Result) -> list[MetricSummary]:
    """The suite's choice, in its order within each case."""
    by_case: dict[str, list[MetricSummary]] = {}
    for metric in result.summary.metrics:
        by_case.setdefault(metric.case, []).append(metric)
    return [
        metric
        for metrics in by_case.values()
        for name in result.shown_metrics
        for metric in metrics
        if metric.name == name
    ]


def by_candidate(result: Result) -> dict[str | None, list[MetricSummary]]:
    """None holds the figures that have a baseline only."""
    groups: dict[str | None, list[MetricSummary]] = {}
    for metric in shown_metrics(result):
        groups.setdefault(metric.candidate_target, []).append(metric)
    return groups


def overview(
    metrics: list[MetricSummary], last: Mapping[str, Callable[[MetricSummary], str]]
) -> Table:
    """A row for each case. The speed-up and the `last` columns are of its gated or first metric."""
    by_case: dict[str, dict[str, MetricSummary]] = {}
    for metric in metrics:
        by_case.setdefault(metric.case, {})[metric.name] = metric
    titles = {m.name: metric_heading(m.name, m) for m in metrics}
    lead = min(metrics, key=lambda metric: not metric.gated)
    compared = lead.candidate_target is not None
    rows = []
    for case, own in by_case.items():
        row = [case, *(_both(own[name]) if name in own else "-" for name in titles)]
        if compared and (first := own.get(lead.name)):
            row += [
                text.times(first.speedup) if first.speedup else "-",
                *(cell(first) for cell in last.values()),
            ]
        rows.append(row)
    corner = f"{lead.baseline_target} → {lead.candidate_target}" if compared else "Case"
    more = [f"Speed-up in {text.metric_title(lead.name)}", *last] if compared else []
    headings = [corner, *titles.values(), *more]
    return Table(headings, [row + ["-"] * (len(headings) - len(row)) for row in rows], 1)


def _both(metric: MetricSummary) -> str:
    sides = (metric.baseline, metric.candidate)
    return " → ".join(text.number(value) for value in sides if value is not None)


def without_lone_case(result: Result, table: Table) -> Table:
    if len(result.cases) > 1:
        return table
    return Table(table.headings[1:], [row[1:] for row in table.rows], table.text_columns - 1)


PLOTS = {
    "pictures": "Each target's images, side by side",
    "pairs": "Both sides round by round, and the change in each pair",
    "loads": "Latency against throughput, with a point for each load",
    "crossover": "The speed-up against concurrency",
    "bars": "The figures above as bars, with a dot for each trial",
}


def plot_kind(result: Result) -> str:
    """Returns which of PLOTS suits a result."""
    if result.pictures:
        return "pictures"
    if result.kind == "compare":
        return "pairs"
    if len({point.case for point in result.summary.loads}) > 1:
        return "loads"
    return "crossover" if result.summary.crossovers else "bars"
