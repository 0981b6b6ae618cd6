"""The plots of a comparison: its rounds, or its scenarios."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from abreast.report import text
from abreast.report.headline import headline
from abreast.report.plots import canvas
from abreast.report.plots.canvas import BELOW, colour_at, wrapped
from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.summary import MetricSummary
from abreast.results.timing import Round
from abreast.stats.ratio import typical
from abreast.stats.sequential import clears

_MOST_ROWS = 6
_VERDICT_COLOURS = {"slower": "#d55e00", "faster": "#009e73", "equivalent": "#009e73"}


def rounds(result: Result) -> bytes | None:
    """Returns both sides round by round, or None if nothing is gated."""
    gated = [metric for metric in result.summary.metrics if metric.gated and metric.name in METRICS]
    if not gated:
        return None

    # What stands in the way of a pass comes first, and then what changed most.
    def urgency(metric: MetricSummary) -> tuple[bool, float]:
        change = math.log(typical(metric.launch_speedups))
        return clears(metric.interval, result.margin_of(metric.case, metric.name)), -abs(change)

    shown = sorted(gated, key=urgency)[:_MOST_ROWS]
    title = headline(result)
    if len(shown) < len(gated):
        title += f" The {len(shown)} most telling of {len(gated)} gated rows:"

    def draw(figure: Figure) -> None:
        for row, metric in enumerate(metric for metric in gated if metric in shown):
            blocks = result.rounds_by_block(metric.case)
            sides, pairs = (figure.add_subplot(len(shown), 2, 2 * row + n) for n in (1, 2))
            _sides(sides, result, metric, blocks)
            _pairs(pairs, result, metric, blocks)
            for axes in (sides, pairs):
                axes.set_xlabel("round (grey lines: a fresh launch of both sides)")
                axes.locator_params("x", integer=True)
                for edge in _edges(blocks)[1:-1]:
                    axes.axvline(edge, color="#dddddd", linewidth=0.8, zorder=0)
        handles, labels = figure.axes[0].get_legend_handles_labels()
        more, names = figure.axes[1].get_legend_handles_labels()
        figure.legend(handles + more, labels + names, loc=BELOW, ncols=6, frameon=False)

    return canvas.png(title, 3 * len(shown) + 0.9, draw)


def scenarios(result: Result) -> bytes | None:
    """Returns each scenario's interval against its margin, or None if nothing is gated."""
    gated = (metric for metric in result.summary.metrics if metric.gated)
    rows = [m for m in gated if m.verdict == "slower" or not result.is_cost(m)]
    if not rows:
        return None

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot()
        for y, metric in enumerate(rows):
            limit = 1 / (1 + result.margin_of(metric.case, metric.name))
            axes.plot([limit] * 2, [y - 0.4, y + 0.4], "--", color="#d55e00", label="margin")
            launches = metric.launch_speedups
            axes.plot(launches, [y] * len(launches), "k.", markersize=4, label="one launch")
        seen = [1 / (1 + result.margin_of(m.case, m.name)) for m in rows]
        low, high = canvas.around([*seen, *(each for m in rows for each in m.launch_speedups)])
        # An early interval may be far wider than the data, and is then left to run off the edge.
        ends = (end for metric in rows for end in metric.interval or ())
        limits = canvas.around([low, high, *(end for end in ends if low / 1.5 < end < high * 1.5)])
        for y, metric in enumerate(rows):
            if bounds := metric.interval:
                colour = _VERDICT_COLOURS.get(metric.verdict or "", "#e69f00")
                style = {"color": colour, "alpha": 0.35, "label": text.level(result)}
                axes.barh(y, bounds[1] - bounds[0], 0.5, bounds[0], **style)  # type: ignore[arg-type]
        axes.axvline(1, color="black", linewidth=0.5)
        names = (f"{m.case}, {text.metric_title(m.name)}: {text.verdict(result, m)}" for m in rows)
        axes.set_yticks(range(len(rows)), [wrapped(name, 70) for name in names])
        axes.set(xlim=limits, ylim=(len(rows) - 0.5, -0.5))
        canvas.as_ratios(axes.xaxis)
        axes.set_xlabel("the candidate against the baseline; below 1x is worse")
        handles, labels = axes.get_legend_handles_labels()
        legend = dict(zip(labels, handles, strict=True))
        figure.legend(legend.values(), legend.keys(), loc=BELOW, ncols=3, frameon=False)

    return canvas.png(headline(result), 0.32 * len(rows) + 1.9, draw)


def _edges(blocks: list[list[Round]]) -> list[float]:
    return [0.5 + sum(map(len, blocks[:index])) for index in range(len(blocks) + 1)]


def _sides(axes: Axes, result: Result, metric: MetricSummary, blocks: list[list[Round]]) -> None:
    for side, (role, width) in enumerate((("baseline", 2.2), ("candidate", 1))):
        values = [pair[side].metrics[metric.name] for block in blocks for pair in block]
        rounds = range(1, len(values) + 1)
        marker = "." if len(values) < 60 else ""
        axes.plot(rounds, values, marker=marker, linewidth=width, color=colour_at(side), label=role)
    where = f", {metric.case}" if len(result.cases) > 1 else ""
    title = text.with_unit(metric.name, metric.unit) + where
    axes.set_title(wrapped(title, 60), loc="left", fontsize=10)


def _pairs(axes: Axes, result: Result, metric: MetricSummary, blocks: list[list[Round]]) -> None:
    name, edges = metric.name, _edges(blocks)
    pairs = ((old.metrics[name], new.metrics[name]) for block in blocks for old, new in block)
    changes = [new / old if old and new else math.nan for old, new in pairs]
    rounds = range(1, len(changes) + 1)
    axes.plot(rounds, changes, ".", color="#9aa0a6", markersize=3, label="one round")
    launches = [1 + text.change_in(metric, speedup) for speedup in metric.launch_speedups]
    count = min(len(launches), len(blocks))
    axes.hlines(launches[:count], edges[:count], edges[1 : count + 1], "black", label="one launch")
    axes.axhline(1, color="black", linewidth=0.5)
    margin = 1 + text.change_in(metric, 1 / (1 + result.margin_of(metric.case, name)))
    axes.axhline(margin, color="#d55e00", linestyle="--", linewidth=1, label="margin")
    limits = canvas.around([*changes, margin])  # an early interval may be far wider than the data
    if metric.interval:
        low, high = (1 + text.change_in(metric, speedup) for speedup in metric.interval)
        colour = _VERDICT_COLOURS.get(metric.verdict or "", "#e69f00")
        axes.axhspan(low, high, color=colour, alpha=0.18, linewidth=0, label=text.level(result))
    axes.set_ylim(limits)
    canvas.as_ratios(axes.yaxis)
    axes.set_title(f"the candidate over the baseline: {metric.verdict}", loc="left", fontsize=10)
