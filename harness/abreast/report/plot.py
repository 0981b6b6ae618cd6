"""A result as a picture: a panel per metric, a bar per target, a dot per trial."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from abreast.report import canvas, text
from abreast.report.tables import shown_metrics
from abreast.results.metrics import METRICS
from abreast.results.schema import MetricSummary, Result

MAX_BARS = 48  # in a panel; more cannot be read, and cost memory


def render(result: Result) -> bytes | None:
    metrics = [metric for metric in shown_metrics(result) if metric.name in METRICS]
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
                labels = [canvas.label(case.replace(",", ", "), 32) for case in cases]
                axes.set_yticks(range(len(cases)), labels)
        figure.legend(
            handles=[
                Patch(color=canvas.colour(i), label=canvas.label(t, 45))
                for i, t in enumerate(targets)
            ],
            loc="outside lower center",
            ncols=min(3, len(targets)),
            frameon=False,
        )

    return canvas.png(title, height, draw)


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
        axes.barh(y, value, thickness * 0.9, color=canvas.colour(position))
        axes.plot(dots, [y] * len(dots), "o", color="black", markersize=2.5)
        end = max([value, *dots])
        label = text.number(value) + speedup
        axes.annotate(label, (end, y), xytext=(6, 0), textcoords="offset points", va="center")
        longest = max(longest, end)
    title, unit, higher_is_better = METRICS[metrics[0].name]
    better = "higher" if higher_is_better else "lower"
    axes.set_title(f"{title} ({unit}; {better} is better)", loc="left", fontsize=10)
    axes.set(xlim=(0, longest * 1.35 or 1), ylim=(len(cases) - 0.5, -0.5), yticks=[])
