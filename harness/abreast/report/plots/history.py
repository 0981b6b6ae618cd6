"""The plot of a history."""

from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from abreast.analysis.trends import History, Trend
from abreast.report import text
from abreast.report.plots import canvas
from abreast.report.plots.canvas import colour_at, wrapped
from abreast.system.text import counted

_MOST_TRENDS = 6


def trends(history: History) -> bytes:
    """Returns the trends that have moved most, each beside its chained speed-up."""
    shown = sorted(history.trends, key=lambda t: (not t.crept, not t.changes, -len(t.values)))
    shown = shown[:_MOST_TRENDS]

    def draw(figure: Figure) -> None:
        for row, trend in enumerate(shown):
            _values(figure.add_subplot(len(shown), 2, 2 * row + 1), trend)
            if trend.chained:
                axes = figure.add_subplot(len(shown), 2, 2 * row + 2)
                axes.plot([1, *trend.chained], color="#d55e00" if trend.crept else colour_at(3))
                axes.axhline(1, color="black", linewidth=0.5)
                axes.locator_params("x", integer=True)
                axes.set_title("chained speed-up, by comparison", loc="left", fontsize=9)

    title = f"{len(shown)} of {counted(len(history.trends), 'trend')}; dashed: a change point"
    return canvas.png(title, 2.4 * len(shown) + 0.5, draw)


def _values(axes: Axes, trend: Trend) -> None:
    axes.plot(date2num(trend.started), trend.values, ".", color=colour_at(1), markersize=4)  # type: ignore[no-untyped-call]
    axes.xaxis_date()
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    for change in trend.changes:
        axes.axvline(date2num(change.started), color="#d55e00", linestyle="--", linewidth=1)  # type: ignore[no-untyped-call]
    what = f"{trend.suite} {trend.case}, {trend.engine}: {text.metric_title(trend.metric)}"
    axes.set_title(wrapped(f"{what} on {trend.machine}", 70), loc="left", fontsize=9)
