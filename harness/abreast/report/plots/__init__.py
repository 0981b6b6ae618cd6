"""The plots of results and of histories."""

from collections.abc import Callable

from abreast.analysis.trends import History
from abreast.report import text
from abreast.report.plots import comparisons, history, latency, runs, timeline
from abreast.results.result import Result

_BY_KIND: dict[str, Callable[[Result], bytes | None]] = {
    "pictures": runs.pictures,
    "crossover": runs.crossover,
    "bars": runs.bars,
    "loads": latency.loads,
    "timeline": timeline.timeline,
    "ranking": latency.configurations,
    "pairs": comparisons.rounds,
    "scenarios": comparisons.scenarios,
}


def plot(reported: Result | History) -> bytes | None:
    """Returns a PNG, or None if there is nothing to draw."""
    if isinstance(reported, History):
        return history.trends(reported)
    return _BY_KIND[text.plot_kind(reported)](reported)
