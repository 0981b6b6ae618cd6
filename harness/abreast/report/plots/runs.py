"""The plots of a run: bars for its figures, a speed-up by concurrency, or its images."""

import base64
import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from abreast.report import text
from abreast.report.plots import canvas
from abreast.report.plots.canvas import BELOW, colour_at, of_timing, wrapped
from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.summary import MetricSummary

MAX_BARS = 48  # in a panel; more cannot be read, and cost memory
_MOST_LINES, _MOST_CASES = 12, 6
_WIDEST = 100  # times the shortest bar, past which it could not be seen


def bars(result: Result) -> bytes | None:
    """Returns a panel for each metric, or None if there is none."""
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
                labels = [wrapped(case.replace(",", ", "), 32) for case in cases]
                axes.set_yticks(range(len(cases)), labels)
        handles = [Patch(color=colour_at(i), label=wrapped(t, 45)) for i, t in enumerate(targets)]
        figure.legend(handles=handles, loc=BELOW, ncols=min(3, len(targets)), frameon=False)

    return canvas.png(of_timing(result, title), height, draw)


def _panel(axes: Axes, result: Result, metrics: list[MetricSummary], cases: list[str]) -> None:
    targets = [target.name for target in result.targets]
    thickness = 0.85 / len(targets)
    bars = {(m.case, m.baseline_target): (m.baseline, m, "") for m in metrics}
    for m in metrics:
        if m.candidate_target and m.candidate and m.speedup:
            bars[m.case, m.candidate_target] = (m.candidate, m, f"  ({text.times(m.speedup)})")
    values = [value for value, *_ in bars.values()]
    is_wide = 0 < _WIDEST * min(values, default=0) < max(values, default=0)
    longest = 0.0
    for (case, target), (value, metric, speedup) in bars.items():
        position = targets.index(target)
        y = cases.index(case) + (position - (len(targets) - 1) / 2) * thickness
        trials = result.trials_of(case, target)[: metric.rounds]
        dots = [trial.metrics[metric.name] for trial in trials if metric.name in trial.metrics]
        if is_wide:  # a bar's length means nothing on a logarithmic axis
            axes.plot(value, y, "s", color=colour_at(position), markersize=8)
        else:
            axes.barh(y, value, thickness * 0.9, color=colour_at(position))
        axes.plot(dots, [y] * len(dots), "o", color="black", markersize=2.5)
        end = max([value, *dots])
        label = text.number(value) + speedup
        axes.annotate(label, (end, y), xytext=(6, 0), textcoords="offset points", va="center")
        longest = max(longest, end)
    title, unit, higher_is_better, *_ = METRICS[metrics[0].name]
    better = "higher" if higher_is_better else "lower"
    axes.set_title(f"{title} ({unit}; {better} is better)", loc="left", fontsize=10)
    axes.set(ylim=(len(cases) - 0.5, -0.5), yticks=[])
    if is_wide:
        axes.set(xscale="log", xlim=(min(values) / 2, longest * (longest / min(values)) ** 0.35))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.grid(axis="x", alpha=0.3)
    else:
        axes.set_xlim(0, longest * 1.35 or 1)


def crossover(result: Result) -> bytes:
    """Returns a curve of the speed-up for each series."""
    curves = result.summary.crossovers[:_MOST_LINES]
    loads = sorted({load for curve in curves for load in curve.concurrency})

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot()
        axes.axhline(1, color="black", linewidth=0.8)
        for place, curve in enumerate(curves):
            style = "o-" if place < 6 else "s--"
            label, colour = wrapped(curve.series, 50), colour_at(1 + place % 6)
            axes.plot(curve.concurrency, curve.speedups, style, color=colour, label=label)
        axes.set_ylim(canvas.around(each for curve in curves for each in curve.speedups))
        canvas.as_ratios(axes.yaxis)
        axes.set_xscale("log", base=2)
        axes.set_xticks(loads, map(str, loads))
        axes.set_xlabel("requests at a time")
        axes.set_ylabel(f"speed-up in {text.metric_title(result.shown_metrics[0])}")
        axes.legend(frameon=False)

    sides = f"{result.targets[-1].name} against {result.targets[0].name}"
    return canvas.png(of_timing(result, f"{result.suite}: {sides}, {result.main.model}"), 5, draw)


def pictures(result: Result) -> bytes:
    """Returns each target's images, side by side."""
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
            axes.set_title(wrapped(f"{models[case]}: {target}", 50), fontsize=10)

    tallest = max(sheet.height / sheet.width for sheet in sheets.values())
    noise = any(case.image and case.image.random_weights for case in result.cases)
    title = f"{result.suite}: each target's images" + (
        " (random weights, so noise)" if noise else ""
    )
    height = len(cases) * (min(5, 10 / len(targets) * tallest) + 0.4) + 0.4
    return canvas.png(title, height, draw, full_colour=True)
