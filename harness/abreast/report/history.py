"""Trends as a document and a plot."""

import itertools
from collections.abc import Iterator

from abreast.analysis.trends import History, Trend
from abreast.report import text
from abreast.report.blocks import Heading, Paragraph, Plot, ReportBlock, Table, Warnings
from abreast.system.text import counted

_MOST_CHANGES = 3
_HEADINGS = ["Suite", "Case", "Engine", "Metric", "Change points", "Results", "Latest"]


def _headline(history: History) -> str:
    if crept := sorted((t for t in history.trends if t.crept), key=lambda t: t.drift or 1):
        worst = crept[0]
        return (
            f"SLOWER: over {counted(worst.drift_comparisons, 'comparison')}, {worst.engine} "
            f"has come to be {_drift(worst)} as fast in {text.metric_title(worst.metric)}"
            + ("." if worst.case == "default" else f" at {worst.case}.")
        )
    changes = sum(len(trend.changes) for trend in history.trends)
    return (
        f"{counted(len(history.trends), 'trend')}, with "
        f"{counted(changes, 'change point')}, and no chain of comparisons slower by more "
        "than its margin."
    )


def blocks(history: History) -> Iterator[ReportBlock]:
    """Yields the report, with a table for each machine."""
    yield Heading(_headline(history), 2, history.verdict)
    for machine, trends in itertools.groupby(history.trends, lambda trend: trend.machine):
        yield Heading(machine)
        yield Table([*_HEADINGS, "Chained speed-up (98% interval)"], list(map(_row, trends)), 5)
    yield Plot("Each trend over time, and beside it the chained speed-up")
    yield Warnings(Paragraph(lead="Warnings"), history.warnings)


def _row(trend: Trend) -> list[str]:
    changes = [
        f"{text.signed(change.ratio - 1)} on {change.started:%Y-%m-%d}"
        + (f" ({change.code})" if change.code else "")
        for change in trend.changes[-_MOST_CHANGES:]
    ]
    return [
        *(trend.suite, f"{trend.case}, {trend.model}".removeprefix("default, "), trend.engine),
        text.with_unit(trend.metric, trend.unit),
        "; ".join(changes) or "none",
        f"{len(trend.values):,}",
        text.number(trend.values[-1]),
        ("SLOWER: " if trend.crept else "") + _drift(trend),
    ]


def _drift(trend: Trend) -> str:
    figures = f"{text.times(trend.drift or 1)} ({text.interval(trend.drift_interval)})"
    return figures if trend.drift else "-"
