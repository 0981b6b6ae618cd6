"""The latency-throughput curve: a line for each target, and a point for each load."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from abreast.report import canvas
from abreast.results.schema import Result


def render(result: Result) -> bytes:
    def draw(figure: Figure) -> None:
        for place, latency in enumerate(("ttft", "tpot"), 1):
            _panel(figure.add_subplot(1, 2, place), result, latency)
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=2, frameon=False)

    return canvas.png(
        f"{result.suite}: latency against throughput, {result.cases[0].model}", 4.6, draw
    )


def _panel(axes: Axes, result: Result, latency: str) -> None:
    for position, target in enumerate(result.targets):
        points = [
            point
            for point in result.summary.loads
            if point.target == target.name and f"median_{latency}_ms" in point.metrics
        ]
        rates = [point.metrics["output_throughput"] for point in points]
        for statistic, style in (("p90", ".:"), ("median", "o-")):
            values = [point.metrics[f"{statistic}_{latency}_ms"] for point in points]
            label = canvas.label(f"{statistic}: {target.name}", 70)
            axes.plot(rates, values, style, color=canvas.colour(position + 1), label=label)
        for point, spot in zip(points[:12], zip(rates, values, strict=True), strict=False):
            words = canvas.label(point.case.rpartition("=")[2], 12)
            axes.annotate(words, spot, xytext=(5, -10), textcoords="offset points", fontsize=8)
    if limit := result.cases[0].settings.goodput.get(latency):
        axes.axhline(limit, color="#d55e00", linestyle="--", linewidth=1, label="target")
    axis = result.cases[0].name.rpartition(",")[2].partition("=")[0]
    axes.set_xlabel(canvas.label(f"output throughput (tok/s); points are labelled by {axis}", 70))
    axes.set_title(f"{latency.upper()} (ms)", loc="left", fontsize=10)
    axes.set(xlim=(0, axes.get_xlim()[1] * 1.05), ylim=(0, None))
