"""The plot of a history."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from abreast.analysis.trends import History, Trend
from abreast.report import text
from abreast.report.plots import canvas
from abreast.report.plots.canvas import colour_at, wrapped
from abreast.system.text import counted, printable

_MOST_TRENDS, _MOST_TICKS = 6, 8
_WORSE = "#d55e00"


def trends(history: History) -> bytes:
    """Returns the trends that have moved most, each beside its chained speed-up."""
    shown = sorted(history.trends, key=lambda t: (not t.crept, not t.changes, -len(t.values)))
    shown = shown[:_MOST_TRENDS]
    columns = 2 if any(trend.chained for trend in shown) else 1

    def draw(figure: Figure) -> None:
        for row, trend in enumerate(shown):
            _values(figure.add_subplot(len(shown), columns, columns * row + 1), trend)
            if trend.chained:
                _chained(figure.add_subplot(len(shown), columns, columns * row + 2), trend)

    title = f"{len(shown)} of {counted(len(history.trends), 'trend')}; dashed: a change point"
    return canvas.png(title, 3 * len(shown) + 0.5, draw)


def _values(axes: Axes, trend: Trend) -> None:
    axes.plot(trend.values, ".", color=colour_at(1), markersize=5)
    known = [(place, *ends) for place, ends in enumerate(trend.intervals) if ends]
    if known:
        axes.vlines(*zip(*known, strict=True), color=colour_at(1), alpha=0.4)
    low, high = axes.get_ylim()  # an early interval may be far wider than the data
    axes.set_ylim(max(low, min(trend.values) / 1.5), min(high, max(trend.values) * 1.5))
    for change in trend.changes:
        axes.axvline(trend.started.index(change.started) - 0.5, color=_WORSE, linestyle="--")
    pairs = zip(trend.codes, trend.started, strict=True)
    _name_places(axes, [f"{code[:7]} {started:%m-%d}".strip() for code, started in pairs])
    axes.set_ylabel(wrapped(text.with_unit(trend.metric, trend.unit), 30))
    what = f"{trend.suite} {trend.case}, {trend.engine} on {trend.machine}"
    axes.set_title(wrapped(what, 70), loc="left", fontsize=9)


def _chained(axes: Axes, trend: Trend) -> None:
    colour, levels = _WORSE if trend.crept else colour_at(3), [1, *trend.chained]
    lows, highs = zip((1, 1), *trend.chained_intervals, strict=True)
    axes.plot(levels, color=colour)
    axes.fill_between(range(len(levels)), lows, highs, color=colour, alpha=0.2, linewidth=0)
    axes.axhline(1, color="black", linewidth=0.5)
    near = (end for end in (*lows, *highs) if min(levels) / 1.5 < end < max(levels) * 1.5)
    axes.set_ylim(canvas.around([*levels, *near]))
    canvas.as_ratios(axes.yaxis)
    _name_places(axes, ["start", *(code[:7] for code in trend.chained_codes)])
    axes.set_title("chained speed-up, with its 98% interval", loc="left", fontsize=9)


def _name_places(axes: Axes, names: Sequence[str]) -> None:
    places = range(len(names) - 1, -1, -math.ceil(len(names) / _MOST_TICKS))
    labels = [printable(names[place]) for place in places]
    axes.set_xticks(places, labels, rotation=30, ha="right", fontsize=8)
