"""A comparison as a picture: both sides round by round, and beside them each pair's change."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from abreast.report import canvas, comparison, text
from abreast.results.metrics import METRICS
from abreast.results.result import Result, Round
from abreast.results.summary import MetricSummary
from abreast.stats.ratio import typical
from abreast.stats.sequential import clears

MAX_ROWS = 6
_VERDICT_COLOURS = {"slower": "#d55e00", "faster": "#009e73", "equivalent": "#009e73"}


def render(result: Result) -> bytes | None:
    gated = [metric for metric in result.summary.metrics if metric.gated and metric.name in METRICS]
    if not gated:
        return None
    # What stands in the way of a pass comes first, and then what changed most.
    shown = sorted(
        gated,
        key=lambda m: (
            clears(m.interval, result.margin),
            -abs(math.log(typical(m.launch_speedups))),
        ),
    )[:MAX_ROWS]
    title = comparison.headline(result)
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
                for edge in _edges(blocks)[1:-1]:
                    axes.axvline(edge, color="#dddddd", linewidth=0.8, zorder=0)
        handles = [
            pair
            for axes in figure.axes[:2]
            for pair in zip(*axes.get_legend_handles_labels(), strict=True)
        ]
        figure.legend(
            *zip(*handles, strict=True), loc="outside lower center", ncols=6, frameon=False
        )

    return canvas.png(title, 3 * len(shown) + 0.9, draw)


def _edges(blocks: list[list[Round]]) -> list[float]:
    return [0.5 + sum(map(len, blocks[:index])) for index in range(len(blocks) + 1)]


def _sides(axes: Axes, result: Result, metric: MetricSummary, blocks: list[list[Round]]) -> None:
    for side, (role, width) in enumerate((("baseline", 2.2), ("candidate", 1))):
        values = [pair[side].metrics[metric.name] for block in blocks for pair in block]
        rounds = range(1, len(values) + 1)
        marker = "." if len(values) < 60 else ""
        axes.plot(
            rounds, values, marker=marker, linewidth=width, color=canvas.colour(side), label=role
        )
    where = f", {metric.case}" if len(result.cases) > 1 else ""
    title = f"{text.metric_title(metric.name)} ({metric.unit}){where}"
    axes.set_title(canvas.label(title, 60), loc="left", fontsize=10)


def _pairs(axes: Axes, result: Result, metric: MetricSummary, blocks: list[list[Round]]) -> None:
    name, edges = metric.name, _edges(blocks)
    pairs = ((old.metrics[name], new.metrics[name]) for block in blocks for old, new in block)
    changes = [new / old - 1 if old else math.nan for old, new in pairs]
    rounds = range(1, len(changes) + 1)
    axes.plot(rounds, changes, ".", color="#9aa0a6", markersize=3, label="one round")
    launches = [text.change_in(metric, speedup) for speedup in metric.launch_speedups]
    count = min(len(launches), len(blocks))
    axes.hlines(launches[:count], edges[:count], edges[1 : count + 1], "black", label="one launch")
    axes.axhline(0, color="black", linewidth=0.5)
    margin = text.change_in(metric, 1 / (1 + result.margin))
    axes.axhline(margin, color="#d55e00", linestyle="--", linewidth=1, label="margin")
    limits = axes.get_ylim()  # an early interval may be far wider than the data
    if metric.interval:
        low, high = (text.change_in(metric, speedup) for speedup in metric.interval)
        colour = _VERDICT_COLOURS.get(metric.verdict or "", "#e69f00")
        axes.axhspan(low, high, color=colour, alpha=0.18, linewidth=0, label=text.level(result))
    axes.set_ylim(limits)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title(f"change in the candidate: {metric.verdict}", loc="left", fontsize=10)
