"""Latency against throughput: for a sweep of load, and for the configurations of a ranking."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from abreast.kinds import KINDS
from abreast.report import text
from abreast.report.plots import canvas
from abreast.report.plots.canvas import BELOW, colour_at, of_timing, wrapped
from abreast.report.ranking import latencies
from abreast.results.result import Result
from abreast.results.summary import LoadPoint, Ranking
from abreast.stats.ranking import pareto_front

_MOST_LINES, _MOST_RANKINGS, _MOST_IN_A_LEGEND, _MOST_NUMBERED = 6, 4, 24, 100
_RED = "#d55e00"
_MARKS: dict[str, dict[str, Any]] = {
    "best": {"marker": "*", "markersize": 13, "color": "#009e73"},
    "tied with the best": {"marker": "D", "markersize": 6, "color": "#009e73"},
    "behind": {"marker": "o", "markersize": 6, "color": "#0072b2"},
    "misses the targets, or fails requests": {"marker": "X", "markersize": 7, "color": "#9aa0a6"},
}
_BEST, _TIED, _BEHIND, _UNFIT = _MARKS
Point = tuple[float, float]


def loads(result: Result) -> bytes:
    """Returns a line through the loads, for each target and each choice on the other axes."""
    lines = defaultdict[str, list[tuple[str, LoadPoint]]](list)
    axes_of = {case.name: case.name.split(",") for case in result.cases}
    loaded = (p for p, axis in enumerate(axes_of[result.main.name]) if _is_load(axis))
    place = next(loaded, -1)
    for point in result.summary.loads:
        others = axes_of[point.case][:]
        load = others.pop(min(place, len(others) - 1)).rpartition("=")[2]
        lines[", ".join([point.target, *others])].append((load, point))
    shown = dict(itertools.islice(lines.items(), _MOST_LINES))
    axis = axes_of[result.main.name][place].partition("=")[0]
    rate = KINDS[result.main.kind].throughput
    kinds = ("ttft", "tpot") if KINDS[result.main.kind].has_tokens else ("e2el",)

    def draw(figure: Figure) -> None:
        for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
            _load_panel(axes, shown, kind, rate)
            _frame(axes, result.main.settings.goodput.get(kind), f"{kind.upper()} (ms)")
            axes.set_xlabel(
                wrapped(f"{text.metric_heading(rate, None)}; points are labelled by {axis}", 70)
            )
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc=BELOW, ncols=2, frameon=False)

    title = f"{result.suite}: latency against throughput, {result.main.model}"
    title += f" (the first {len(shown)} of {len(lines)} sweeps)" if len(shown) < len(lines) else ""
    return canvas.png(of_timing(result, title), 4.4 + 0.2 * len(shown), draw)


def _is_load(axis: str) -> bool:
    return axis.startswith(("concurrency=", "request_rate="))


def _load_panel(
    axes: Axes, lines: dict[str, list[tuple[str, LoadPoint]]], kind: str, rate: str
) -> None:
    for position, (name, line) in enumerate(lines.items(), 1):
        points = [(load, p.metrics) for load, p in line if f"median_{kind}_ms" in p.metrics]
        rates = [metrics[rate] for _, metrics in points]
        for statistic, style in (("p90", ".:"), ("median", "o-")):
            values = [metrics[f"{statistic}_{kind}_ms"] for _, metrics in points]
            label = wrapped(f"{statistic}: {name}", 70)
            axes.plot(rates, values, style, color=colour_at(position), label=label)
        for (load, _), spot in zip(points[:12], zip(rates, values, strict=True), strict=False):
            words = wrapped(load, 12)
            axes.annotate(words, spot, xytext=(5, -10), textcoords="offset points", fontsize=8)


def _frame(axes: Axes, target_ms: float | None, title: str) -> None:
    if target_ms:
        axes.axhline(target_ms, color=_RED, linestyle="--", linewidth=1, label="target")
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlim=(0, axes.get_xlim()[1] * 1.08), ylim=(0, axes.get_ylim()[1] * 1.08))


def configurations(result: Result) -> bytes:
    """Returns each ranking's configurations, numbered as in its table, with the Pareto front."""
    rankings = result.summary.rankings[:_MOST_RANKINGS]
    heights = [4.2 + 0.1 * min(len(each.configurations), _MOST_IN_A_LEGEND) for each in rankings]

    def draw(figure: Figure) -> None:
        parts = figure.subfigures(len(rankings), 1, squeeze=False, height_ratios=heights)
        for part, ranking in zip(parts.flat, rankings, strict=True):
            _ranking(part, result, ranking)

    title = f"{result.suite}: the configurations of {result.targets[0].name}"
    title += f", {result.main.model}; right and down is better"
    if len(rankings) < (count := len(result.summary.rankings)):
        title += f" (the first {len(rankings)} of {count} rankings)"
    return canvas.png(of_timing(result, title), sum(heights) + 0.4, draw)


def _ranking(figure: SubFigure, result: Result, ranking: Ranking) -> None:
    rows, kinds = ranking.configurations, latencies(result, ranking)
    standings = dict.fromkeys(ranking.tied, _TIED) | {ranking.best or "": _BEST}
    marks = [standings.get(row.case, _BEHIND if row.is_fit else _UNFIT) for row in rows]
    goodput = next(case for case in result.cases if case.name == ranking.first).settings.goodput
    for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        points = [(r.metrics["output_throughput"], r.metrics[f"p90_{kind}_ms"]) for r in rows]
        front = pareto_front(points)
        steps = zip(*(points[place] for place in reversed(front)), strict=True)
        axes.step(*steps, where="pre", color="black", linewidth=0.8, label="Pareto front")
        for mark in (mark for mark in reversed(_MARKS) if mark in marks):
            own = (point for point, its in zip(points, marks, strict=True) if its == mark)
            axes.plot(*zip(*own, strict=True), linestyle="", label=mark, **_MARKS[mark])
        _frame(axes, goodput.get(kind), f"p90 {kind.upper()} (ms)")
        axes.set_xlabel("output throughput (tok/s); points are numbered by rank")
        _number(axes, points, sorted({*front, *range(min(len(rows), _MOST_NUMBERED))}))
    keys = {h.get_label(): h for axes in figure.axes for h in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=list(keys.values()), loc="outside upper center", ncols=6, frameon=False)
    names = [
        Line2D([], [], linestyle="", label=wrapped(f"{rank}: {row.case}", 75), **_MARKS[mark])
        for rank, row, mark in zip(range(1, _MOST_IN_A_LEGEND + 1), rows, marks, strict=False)
    ]
    rest = "The table names the other ranks." if len(names) < len(rows) else None
    figure.legend(handles=names, loc=BELOW, ncols=2, frameon=False, title=rest)


def _number(axes: Axes, points: Sequence[Point], places: Sequence[int]) -> None:
    """Puts each rank at the nearest free spot, with a line to its point."""
    width, height = axes.get_xlim()[1], axes.get_ylim()[1]
    taken = [(x / width, y / height) for x, y in points]
    for place in places:
        x, y = taken[place]
        around = itertools.product(range(2, 9), (math.pi * n / 4 for n in (1, 3, 7, 5, 2, 6, 0, 4)))
        spots = [(x + 0.025 * r * math.cos(a), y + 0.03 * r * math.sin(a)) for r, a in around]
        inside = (spot for spot in spots if min(spot) > 0.02 and max(spot) < 1)
        spot = next((s for s in inside if all(math.dist(s, t) > 0.04 for t in taken)), spots[0])
        taken.append(spot)
        line = {"arrowstyle": "-", "linewidth": 0.5, "color": "#777777", "shrinkA": 0}
        words: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8}
        axes.annotate(
            str(place + 1),
            points[place],
            spot,
            textcoords="axes fraction",
            arrowprops=line,
            **words,
        )
