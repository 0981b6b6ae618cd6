"""A result's tables as plain text cells, for the terminal and Markdown alike."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from abreast.report import text
from abreast.results.metrics import METRICS
from abreast.results.schema import MetricSummary, Result

MANY_CASES = 4  # with more, a table has a row for each case instead of each metric


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    text_columns: int  # the first so many; the rest hold figures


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


def speed_tables(result: Result) -> Iterator[Table]:
    baseline = result.targets[0].name
    for candidate, metrics in by_candidate(result).items():
        if len(result.cases) > MANY_CASES:
            yield overview(metrics, {"95% interval": lambda first: text.interval(first.interval)})
            continue
        rows = [
            [
                metric.case,
                metric_heading(metric.name, metric),
                text.with_spread(metric.baseline, metric.baseline_spread),
                text.with_spread(metric.candidate, metric.candidate_spread),
                text.times(metric.speedup) if metric.speedup else "-",
                text.interval(metric.interval),
            ]
            for metric in metrics
        ]
        if candidate is None:
            table = Table(["Case", "Metric", baseline], [row[:3] for row in rows], 2)
        else:
            sides = [f"Baseline: {baseline}", f"Candidate: {candidate}"]
            table = Table(["Case", "Metric", *sides, "Speed-up", "95% interval"], rows, 2)
        yield without_lone_case(result, table)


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


def outputs_table(result: Result) -> Table:
    words = {
        "repeatability": {"passed": "repeats itself", "failed": "DOES NOT repeat itself"},
        "matches-baseline": {"passed": "matches", "failed": "DIFFERS"},
    }
    rows = []
    for check in result.summary.checks:
        answer = words.get(check.name, {}).get(check.status, f"{check.name} {check.status}")
        rows.append([check.case, check.target, f"{answer}: {check.detail}"])
    if len(result.cases) > MANY_CASES:  # only a failure keeps a row of its own
        checks = result.summary.checks
        rows = [
            row
            for row, c in zip(rows, checks, strict=True)
            if c.status == "failed" or c.name == "measured"
        ]
        alike = Counter(
            (c.target, c.name, c.status)
            for c in checks
            if c.status != "failed" and c.name != "measured"
        )
        for (target, name, status), count in alike.items():
            answer = words.get(name, {}).get(status, f"{name} {status}")
            rows.append([f"{count} of {len(result.cases)}", target, answer])
    return without_lone_case(result, Table(["Case", "Target", "Outputs"], rows, 3))


def launches_table(result: Result) -> Table:
    """What the speed figures leave out."""
    rows = []
    for launch in result.launches:
        warmups = [warmup.duration_s for warmup in result.warmups if warmup.launch == launch.id]
        trials = [trial for trial in result.trials if trial.launch == launch.id]
        seen = trials and launch.device != "server"  # the client's memory says nothing
        memory = text.size(max(trial.peak_memory_bytes for trial in trials)) if seen else "-"
        if on_device := max((trial.peak_device_memory_bytes or 0 for trial in trials), default=0):
            memory += f" + {text.size(on_device)} on the GPU"
        device = [launch.device_name or launch.device, launch.settings.get("dtype")]
        rows.append(
            [
                launch.target,
                launch.version or "-",
                ", ".join(map(str, filter(None, device))),
                f"{launch.startup_s:.1f} s",
                f"{sum(warmups):.1f} s" if warmups else "-",
                memory,
            ]
        )
    return Table(["Target", "Version", "Device", "Start-up", "Warm-up", "Peak memory"], rows, 3)


def without_lone_case(result: Result, table: Table) -> Table:
    if len(result.cases) > 1:
        return table
    return Table(table.headings[1:], [row[1:] for row in table.rows], table.text_columns - 1)
