"""The plots of results and of histories."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Callable
from typing import Final

import matplotlib
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from PIL import Image

from abreast.report import text
from abreast.report.headline import headline
from abreast.results.metrics import METRICS
from abreast.results.result import Result, Round
from abreast.results.summary import MetricSummary
from abreast.stats.ratio import typical
from abreast.stats.sequential import clears
from abreast.system.text import counted, printable
from abreast.verdict.trends import History, Trend

_COLOURS = ["#9aa0a6", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
_BELOW: Final = "outside lower center"
_STYLE = {
    "text.parse_math": False,  # a "$" in a name is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _png(title: str, height: float, draw: Callable[[Figure], None]) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, height), layout="constrained")
        figure.suptitle(_label(title, 100), fontweight="bold")
        draw(figure)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=120, metadata={"Software": text.MARK})
    return image.getvalue()


def _of_timing(result: Result, title: str) -> str:
    """A plot is passed around without its report, so it carries the caveat itself."""
    return f"Emulated timing, not real speed. {title}" if result.is_emulated else title


def _colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def _label(words: str, width: int) -> str:
    return textwrap.fill(printable(words), width, max_lines=3, placeholder="...")


MAX_BARS = 48  # in a panel; more cannot be read, and cost memory


_MOST_LINES, _MOST_CASES, _MOST_TRENDS = 12, 6, 6


def plot(reported: Result | History) -> bytes | None:
    """Returns a PNG, or None if there is nothing to draw."""
    if isinstance(reported, History):
        return _history(reported)
    others = {"pictures": _pictures, "loads": _loads, "crossover": _crossover, "bars": _bars}
    others["scenarios"] = _scenarios
    return others.get(text.plot_kind(reported), _pairs_plot)(reported)


def _bars(result: Result) -> bytes | None:
    metrics = [metric for metric in text.shown_metrics(result) if metric.name in METRICS]
    if not metrics:
        return None
    names = list(dict.fromkeys(metric.name for metric in metrics))
    targets = [target.name for target in result.targets]
    all_cases = list(dict.fromkeys(metric.case for metric in metrics))
    cases = all_cases[: max(1, MAX_BARS // len(targets))]
    columns = min(2, len(names))
    rows = math.ceil(len(names) / columns)
    height = rows * (0.75 + 0.26 * len(cases) * (len(targets) + 0.6)) + 0.8
    title = f"{result.suite}: {', '.join(dict.fromkeys(case.model for case in result.cases))}"
    if len(cases) < len(all_cases):
        title += f" (the first {len(cases)} of {len(all_cases)} cases)"

    def draw(figure: Figure) -> None:
        for index, name in enumerate(names):
            axes = figure.add_subplot(rows, columns, index + 1)
            _panel(axes, result, [m for m in metrics if m.name == name and m.case in cases], cases)
            if len(result.cases) > 1 and index % columns == 0:
                labels = [_label(case.replace(",", ", "), 32) for case in cases]
                axes.set_yticks(range(len(cases)), labels)
        handles = [Patch(color=_colour(i), label=_label(t, 45)) for i, t in enumerate(targets)]
        figure.legend(handles=handles, loc=_BELOW, ncols=min(3, len(targets)), frameon=False)

    return _png(_of_timing(result, title), height, draw)


def _panel(axes: Axes, result: Result, metrics: list[MetricSummary], cases: list[str]) -> None:
    targets = [target.name for target in result.targets]
    thickness = 0.85 / len(targets)
    bars = {(m.case, m.baseline_target): (m.baseline, m, "") for m in metrics}
    for m in metrics:
        if m.candidate_target and m.candidate and m.speedup:
            bars[m.case, m.candidate_target] = (m.candidate, m, f"  ({text.times(m.speedup)})")
    longest = 0.0
    for (case, target), (value, metric, speedup) in bars.items():
        position = targets.index(target)
        y = cases.index(case) + (position - (len(targets) - 1) / 2) * thickness
        trials = result.trials_of(case, target)[: metric.rounds]
        dots = [trial.metrics[metric.name] for trial in trials if metric.name in trial.metrics]
        axes.barh(y, value, thickness * 0.9, color=_colour(position))
        axes.plot(dots, [y] * len(dots), "o", color="black", markersize=2.5)
        end = max([value, *dots])
        label = text.number(value) + speedup
        axes.annotate(label, (end, y), xytext=(6, 0), textcoords="offset points", va="center")
        longest = max(longest, end)
    title, unit, higher_is_better, *_ = METRICS[metrics[0].name]
    better = "higher" if higher_is_better else "lower"
    axes.set_title(f"{title} ({unit}; {better} is better)", loc="left", fontsize=10)
    axes.set(xlim=(0, longest * 1.35 or 1), ylim=(len(cases) - 0.5, -0.5), yticks=[])


def _loads(result: Result) -> bytes:
    def draw(figure: Figure) -> None:
        for place, latency in enumerate(("ttft", "tpot"), 1):
            _load_panel(figure.add_subplot(1, 2, place), result, latency)
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc=_BELOW, ncols=2, frameon=False)

    title = f"{result.suite}: latency against throughput, {result.cases[0].model}"
    return _png(_of_timing(result, title), 4.6, draw)


def _load_panel(axes: Axes, result: Result, latency: str) -> None:
    for position, target in enumerate(result.targets):
        points = [point for point in result.summary.loads if point.target == target.name]
        points = [point for point in points if f"median_{latency}_ms" in point.metrics]
        rates = [point.metrics["output_throughput"] for point in points]
        for statistic, style in (("p90", ".:"), ("median", "o-")):
            values = [point.metrics[f"{statistic}_{latency}_ms"] for point in points]
            label = _label(f"{statistic}: {target.name}", 70)
            axes.plot(rates, values, style, color=_colour(position + 1), label=label)
        for point, spot in zip(points[:12], zip(rates, values, strict=True), strict=False):
            words = _label(point.case.rpartition("=")[2], 12)
            axes.annotate(words, spot, xytext=(5, -10), textcoords="offset points", fontsize=8)
    if limit := result.cases[0].settings.goodput.get(latency):
        axes.axhline(limit, color="#d55e00", linestyle="--", linewidth=1, label="target")
    axis = result.cases[0].name.rpartition(",")[2].partition("=")[0]
    axes.set_xlabel(_label(f"output throughput (tok/s); points are labelled by {axis}", 70))
    axes.set_title(f"{latency.upper()} (ms)", loc="left", fontsize=10)
    axes.set(xlim=(0, axes.get_xlim()[1] * 1.05), ylim=(0, None))


def _crossover(result: Result) -> bytes:
    curves = result.summary.crossovers[:_MOST_LINES]
    loads = sorted({load for curve in curves for load in curve.concurrency})

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot()
        axes.axhline(1, color="black", linewidth=0.8)
        for place, curve in enumerate(curves):
            style = "o-" if place < 6 else "s--"
            label, colour = _label(curve.series, 50), _colour(1 + place % 6)
            axes.plot(curve.concurrency, curve.speedups, style, color=colour, label=label)
        axes.set_xscale("log", base=2)
        axes.set_xticks(loads, map(str, loads))
        axes.set_xlabel("requests at a time")
        axes.set_ylabel(f"speed-up in {text.metric_title(result.shown_metrics[0])}")
        axes.legend(frameon=False)

    sides = f"{result.targets[-1].name} against {result.targets[0].name}"
    return _png(_of_timing(result, f"{result.suite}: {sides}, {result.cases[0].model}"), 5, draw)


def _pictures(result: Result) -> bytes:
    cases = list(dict.fromkeys(picture.case for picture in result.pictures))[:_MOST_CASES]
    targets = [target.name for target in result.targets]
    models = {case.name: case.model for case in result.cases}
    sheets = {
        (picture.case, picture.target): Image.open(
            io.BytesIO(base64.b64decode(picture.jpeg)), formats=["JPEG"]
        )
        for picture in result.pictures
        if picture.case in cases
    }

    def draw(figure: Figure) -> None:
        for (case, target), sheet in sheets.items():
            place = cases.index(case) * len(targets) + targets.index(target) + 1
            axes = figure.add_subplot(len(cases), len(targets), place)
            axes.imshow(sheet)
            axes.set_axis_off()
            axes.set_title(_label(f"{models[case]}: {target}", 50), fontsize=10)

    tallest = max(sheet.height / sheet.width for sheet in sheets.values())
    noise = any(case.image and case.image.random_weights for case in result.cases)
    title = f"{result.suite}: each target's images" + (" (random weights, so noise)" * noise)
    return _png(title, len(cases) * (min(5, 10 / len(targets) * tallest) + 0.4) + 0.4, draw)


def _history(history: History) -> bytes:
    shown = sorted(history.trends, key=lambda t: (not t.crept, not t.changes, -len(t.values)))
    shown = shown[:_MOST_TRENDS]

    def draw(figure: Figure) -> None:
        for row, trend in enumerate(shown):
            _values(figure.add_subplot(len(shown), 2, 2 * row + 1), trend)
            if trend.chained:
                axes = figure.add_subplot(len(shown), 2, 2 * row + 2)
                axes.plot([1, *trend.chained], color="#d55e00" if trend.crept else _colour(3))
                axes.axhline(1, color="black", linewidth=0.5)
                axes.set_title("chained speed-up, by comparison", loc="left", fontsize=9)

    title = f"{len(shown)} of {counted(len(history.trends), 'trend')}; dashed: a change point"
    return _png(title, 2.4 * len(shown) + 0.5, draw)


def _values(axes: Axes, trend: Trend) -> None:
    axes.plot(date2num(trend.started), trend.values, ".", color=_colour(1), markersize=4)  # type: ignore[no-untyped-call]
    axes.xaxis_date()
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    for change in trend.changes:
        axes.axvline(date2num(change.started), color="#d55e00", linestyle="--", linewidth=1)  # type: ignore[no-untyped-call]
    what = f"{trend.suite} {trend.case}, {trend.engine}: {text.metric_title(trend.metric)}"
    axes.set_title(_label(f"{what} on {trend.machine}", 70), loc="left", fontsize=9)


_MOST_ROWS = 6
_VERDICT_COLOURS = {"slower": "#d55e00", "faster": "#009e73", "equivalent": "#009e73"}


def _pairs_plot(result: Result) -> bytes | None:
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
                for edge in _edges(blocks)[1:-1]:
                    axes.axvline(edge, color="#dddddd", linewidth=0.8, zorder=0)
        handles, labels = figure.axes[0].get_legend_handles_labels()
        more, names = figure.axes[1].get_legend_handles_labels()
        figure.legend(handles + more, labels + names, loc=_BELOW, ncols=6, frameon=False)

    return _png(title, 3 * len(shown) + 0.9, draw)


def _scenarios(result: Result) -> bytes | None:
    gated = (metric for metric in result.summary.metrics if metric.gated)
    rows = [m for m in gated if m.verdict == "slower" or not result.is_cost(m.case, m.name)]
    if not rows:
        return None

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot()
        for y, metric in enumerate(rows):
            limit = 1 / (1 + result.margin_of(metric.case, metric.name))
            axes.plot([limit] * 2, [y - 0.4, y + 0.4], "--", color="#d55e00", label="margin")
            launches = metric.launch_speedups
            axes.plot(launches, [y] * len(launches), "k.", markersize=4, label="one launch")
        limits = axes.get_xlim()  # an early interval may be far wider than the data
        for y, metric in enumerate(rows):
            if bounds := metric.interval:
                colour = _VERDICT_COLOURS.get(metric.verdict or "", "#e69f00")
                style = {"color": colour, "alpha": 0.35, "label": text.level(result)}
                axes.barh(y, bounds[1] - bounds[0], 0.5, bounds[0], **style)  # type: ignore[arg-type]
        axes.axvline(1, color="black", linewidth=0.5)
        names = (f"{m.case}, {text.metric_title(m.name)}: {text.verdict(result, m)}" for m in rows)
        axes.set_yticks(range(len(rows)), [_label(name, 70) for name in names])
        axes.set(xlim=(limits[0] - 0.05, max(limits[1], 1) + 0.05), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xlabel("the candidate against the baseline; below 1 is worse")
        handles, labels = axes.get_legend_handles_labels()
        legend = dict(zip(labels, handles, strict=True))
        figure.legend(legend.values(), legend.keys(), loc=_BELOW, ncols=3, frameon=False)

    return _png(headline(result), 0.32 * len(rows) + 1.9, draw)


def _edges(blocks: list[list[Round]]) -> list[float]:
    return [0.5 + sum(map(len, blocks[:index])) for index in range(len(blocks) + 1)]


def _sides(axes: Axes, result: Result, metric: MetricSummary, blocks: list[list[Round]]) -> None:
    for side, (role, width) in enumerate((("baseline", 2.2), ("candidate", 1))):
        values = [pair[side].metrics[metric.name] for block in blocks for pair in block]
        rounds = range(1, len(values) + 1)
        marker = "." if len(values) < 60 else ""
        axes.plot(rounds, values, marker=marker, linewidth=width, color=_colour(side), label=role)
    where = f", {metric.case}" if len(result.cases) > 1 else ""
    title = f"{text.metric_title(metric.name)} ({metric.unit}){where}"
    axes.set_title(_label(title, 60), loc="left", fontsize=10)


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
    margin = text.change_in(metric, 1 / (1 + result.margin_of(metric.case, name)))
    axes.axhline(margin, color="#d55e00", linestyle="--", linewidth=1, label="margin")
    limits = axes.get_ylim()  # an early interval may be far wider than the data
    if metric.interval:
        low, high = (text.change_in(metric, speedup) for speedup in metric.interval)
        colour = _VERDICT_COLOURS.get(metric.verdict or "", "#e69f00")
        axes.axhspan(low, high, color=colour, alpha=0.18, linewidth=0, label=text.level(result))
    axes.set_ylim(limits)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title(f"change in the candidate: {metric.verdict}", loc="left", fontsize=10)
