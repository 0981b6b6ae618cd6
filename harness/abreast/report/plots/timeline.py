"""The conversations of a trial over time, with a row for each and a lane for each sub-agent."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from abreast.report import text
from abreast.report.plots import canvas
from abreast.report.plots.canvas import BELOW, of_timing, wrapped
from abreast.results.conversations import Conversation, Exchange, conversations_in, steady_state
from abreast.results.result import Result

_MOST_ROWS, _MOST_TARGETS = 40, 4
_WAITING, _GENERATING, _IDLE, _STEADY = "#e69f00", "#0072b2", "#9aa0a6", "#e3f2ec"


def timeline(result: Result) -> bytes:
    """Returns each target's first trial. Of many conversations, it shows an even selection."""
    case = result.main
    firsts = [t for target in result.targets for t in result.trials_of(case.name, target.name)[:1]]
    trials = firsts[:_MOST_TARGETS]
    names = text.sides(result) if result.kind == "compare" else [t.target for t in trials]
    count = result.summary.conversations[0].conversations
    numbers = range(0, count, -(-count // _MOST_ROWS))

    def draw(figure: Figure) -> None:
        panels = figure.subplots(len(trials), 1, sharex=True, squeeze=False)[:, 0]
        for axes, trial, name in zip(panels, trials, names, strict=False):
            if steady := steady_state(trial, case.workload, {}):
                axes.axvspan(steady.from_s, steady.to_s, color=_STEADY, linewidth=0)
            conversations = conversations_in(trial, case.workload)
            for row, number in enumerate(numbers):
                _row(axes, row, conversations[number])
            ticks = range(0, len(numbers), -(-len(numbers) // 20))
            axes.set_yticks(ticks, [f"{numbers[row] + 1:,}" for row in ticks])
            axes.set(ylim=(len(numbers) - 0.4, -0.6), ylabel="conversation")
            axes.set_title(wrapped(name, 90), loc="left", fontsize=10)
        panels[-1].set(xlabel="seconds since the trial began", xlim=(0, None))
        keys = [
            Patch(color=_WAITING, label="waiting for the first token"),
            Patch(color=_GENERATING, label="generating"),
            Line2D([], [], color=_IDLE, linewidth=1, label="thinking"),
            Patch(color=_STEADY, label="steady state"),
        ]
        figure.legend(handles=keys, loc=BELOW, ncols=4, frameon=False)

    which = f"{len(numbers)} of {count:,}" if len(numbers) < count else f"{count:,}"
    title = f"{result.suite}: {which} conversations of {case.workload.dataset}, {case.model}"
    height = 1.1 + len(trials) * (0.9 + min(0.25 * len(numbers), 3.5))
    return canvas.png(of_timing(result, title), height, draw)


def _row(axes: Axes, row: int, conversation: Conversation) -> None:
    ends = conversation.start / 1e6, conversation.end / 1e6
    axes.plot(ends, (row, row), color=_IDLE, linewidth=1, zorder=1)
    lanes = _lanes(conversation.exchanges)
    for number, lane in enumerate(lanes):
        band = row - 0.4 + 0.8 * number / len(lanes), 0.72 / len(lanes)
        waits = [(e.arrival / 1e6, (e.first_token - e.arrival) / 1e6) for e in lane]
        answers = [(e.first_token / 1e6, (e.end - e.first_token) / 1e6) for e in lane]
        for spans, colour in ((waits, _WAITING), (answers, _GENERATING)):
            # The edge keeps a request visible that is shorter than a pixel.
            axes.broken_barh(spans, band, color=colour, linewidth=0.4, zorder=2)


def _lanes(exchanges: Sequence[Exchange]) -> list[list[Exchange]]:
    """Puts each request in the first lane that is free when it arrives."""
    lanes: list[list[Exchange]] = []
    for each in exchanges:
        if not (free := next((lane for lane in lanes if lane[-1].end <= each.arrival), [])):
            lanes.append(free)
        free.append(each)
    return lanes
