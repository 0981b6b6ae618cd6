"""Trends as a document and a plot."""

import itertools
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from abreast.history.trends import History, Trend
from abreast.report import canvas, text
from abreast.report.document import Block, Bullets, Heading, Paragraph, Plot
from abreast.report.tables import Table
from abreast.system.text import counted

_MOST_PLOTTED, _MOST_CHANGES = 6, 3
_HEADINGS = ["Suite", "Case", "Engine", "Metric", "Change points", "Results", "Latest"]


def headline(history: History) -> str:
    if crept := sorted((t for t in history.trends if t.crept), key=lambda t: t.drift or 1):
        worst = crept[0]
        return (
            f"SLOWER: over {counted(worst.drift_comparisons, 'comparison')}, {worst.engine} "
            f"has come to be {_drift(worst)} as fast in {text.metric_title(worst.metric)}."
        )
    changes = sum(len(trend.changes) for trend in history.trends)
    return (
        f"{counted(len(history.trends), 'trend')}, with "
        f"{counted(changes, 'change point')}, and no chain of comparisons slower by more "
        "than its margin."
    )


def blocks(history: History) -> Iterator[Block]:
    yield Heading(headline(history), level=2)
    for machine, trends in itertools.groupby(history.trends, lambda trend: trend.machine):
        yield Heading(machine)
        yield Table([*_HEADINGS, "Chained speed-up (98% interval)"], list(map(_row, trends)), 5)
    yield Plot("Each trend over time, and beside it the chained speed-up")
    if history.warnings:
        yield from (Paragraph(lead="Warnings"), Bullets(history.warnings))


def _row(trend: Trend) -> list[str]:
    changes = [
        f"{text.signed(change.ratio - 1)} on {change.started:%Y-%m-%d}"
        + (f" ({change.code})" if change.code else "")
        for change in trend.changes[-_MOST_CHANGES:]
    ]
    return [
        *(trend.suite, f"{trend.case}, {trend.model}".removeprefix("default, "), trend.engine),
        text.metric_title(trend.metric),
        "; ".join(changes) or "none",
        f"{len(trend.values):,}",
        text.number(trend.values[-1]),
        ("SLOWER: " if trend.crept else "") + _drift(trend),
    ]


def _drift(trend: Trend) -> str:
    return (
        f"{text.times(trend.drift)} ({text.interval(trend.drift_interval)})" if trend.drift else "-"
    )


def plot(history: History) -> bytes:
    shown = sorted(history.trends, key=lambda t: (not t.crept, not t.changes, -len(t.values)))
    shown = shown[:_MOST_PLOTTED]

    def draw(figure: Figure) -> None:
        for row, trend in enumerate(shown):
            _values(figure.add_subplot(len(shown), 2, 2 * row + 1), trend)
            if trend.chained:
                axes = figure.add_subplot(len(shown), 2, 2 * row + 2)
                axes.plot([1, *trend.chained], color="#d55e00" if trend.crept else canvas.colour(3))
                axes.axhline(1, color="black", linewidth=0.5)
                axes.set_title("chained speed-up, by comparison", loc="left", fontsize=9)

    title = f"{len(shown)} of {counted(len(history.trends), 'trend')}; dashed: a change point"
    return canvas.png(title, 2.4 * len(shown) + 0.5, draw)


def _values(axes: Axes, trend: Trend) -> None:
    axes.plot(date2num(trend.started), trend.values, ".", color=canvas.colour(1), markersize=4)  # type: ignore[no-untyped-call]
    axes.xaxis_date()
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    for change in trend.changes:
        axes.axvline(date2num(change.started), color="#d55e00", linestyle="--", linewidth=1)  # type: ignore[no-untyped-call]
    what = f"{trend.suite} {trend.case}, {trend.engine}: {text.metric_title(trend.metric)}"
    axes.set_title(canvas.label(f"{what} on {trend.machine}", 70), loc="left", fontsize=9)
