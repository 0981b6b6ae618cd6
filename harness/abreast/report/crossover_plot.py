"""The speed-up against concurrency: a line for each series, and the level where it stops paying."""

from matplotlib.figure import Figure

from abreast.report import canvas, text
from abreast.results.schema import Result

_MOST_LINES = 12


def render(result: Result) -> bytes:
    curves = result.summary.crossovers[:_MOST_LINES]
    loads = sorted({load for curve in curves for load in curve.concurrency})

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot()
        axes.axhline(1, color="black", linewidth=0.8)
        for place, curve in enumerate(curves):
            style = "o-" if place < 6 else "s--"
            label, colour = canvas.label(curve.series, 50), canvas.colour(1 + place % 6)
            axes.plot(curve.concurrency, curve.speedups, style, color=colour, label=label)
        axes.set_xscale("log", base=2)
        axes.set_xticks(loads, map(str, loads))
        axes.set_xlabel("requests at a time")
        axes.set_ylabel(f"speed-up in {text.metric_title(result.shown_metrics[0])}")
        axes.legend(frameon=False)

    sides = f"{result.targets[-1].name} against {result.targets[0].name}"
    return canvas.png(f"{result.suite}: {sides}, {result.cases[0].model}", 5, draw)
