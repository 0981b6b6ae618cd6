"""Differential flame graphs, as plotly's icicle charts."""

import html
import json
from collections.abc import Sequence
from typing import Any

from abreast.report.blocks import FlameGraph
from abreast.system.text import printable

_ROW_PX, _FRAME_PX = 21, 30
_SAVED, _SAME, _ADDED = "#4a90d9", "#f1f1f1", "#e8543f"
_LEGEND = (
    "Each box is a function, under its caller, as wide as its time on the slower side. Red has "
    "gained time, blue has saved some, and a changed function is in bold. Click a box to zoom."
)
_DRAWING = """
for (const place of document.querySelectorAll("[data-flames]"))
  Plotly.newPlot(place, JSON.parse(place.dataset.flames));
"""


def section(graph: FlameGraph) -> str:
    """Returns the HTML in which `programs` draw it."""
    figure = html.escape(json.dumps(_figure(graph)))
    title = html.escape(printable(graph.title))
    return f'<h4>{title}</h4>\n<p>{_LEGEND}</p>\n<div data-flames="{figure}"></div>\n'


def programs() -> Sequence[str]:
    """Returns the JavaScript that a page with such sections needs, at its end."""
    from plotly.offline import get_plotlyjs

    return get_plotlyjs(), _DRAWING


def _figure(graph: FlameGraph) -> dict[str, Any]:
    calls, depths = graph.calls, list[int]()
    roots = [call.seconds for call in calls if call.caller is None]
    slower = int(sum(new - old for old, new in roots) > 0)
    own = [call.seconds[slower] for call in calls]
    for call in calls:
        depths.append(1 if call.caller is None else depths[call.caller] + 1)
        if call.caller is not None:
            own[call.caller] -= call.seconds[slower]
    added = [call.seconds[1] - call.seconds[0] for call in calls]
    names = [html.escape(call.name, quote=False) for call in calls]  # plotly reads a few tags
    most = max(map(abs, added)) or 1
    icicle = {
        "type": "icicle",
        "ids": list(map(str, range(len(calls)))),
        "parents": ["" if call.caller is None else str(call.caller) for call in calls],
        "labels": [f"<b>{n}</b>" if c.is_changed else n for n, c in zip(names, calls, strict=True)],
        "values": [max(0, each) for each in own],
        "hovertext": [
            f"{name}<br>{call.seconds[0] * 1000:,.1f} ms to {call.seconds[1] * 1000:,.1f} ms"
            for name, call in zip(names, calls, strict=True)
        ],
        "hoverinfo": "text",
        "tiling": {"orientation": "v"},
        "textfont": {"size": 12, "color": "#1f2328"},
        "marker": {
            "colors": added,
            "colorscale": [[0, _SAVED], [0.5, _SAME], [1, _ADDED]],
            "cmin": -most,
            "cmax": most,
        },
    }
    layout = {
        "height": _ROW_PX * (max(depths) + 1) + _FRAME_PX,
        "margin": {"l": 0, "r": 0, "t": _FRAME_PX, "b": 0},
        "uniformtext": {"minsize": 10, "mode": "hide"},
        "paper_bgcolor": "rgba(0,0,0,0)",
    }
    config = {"displayModeBar": False, "responsive": True}
    return {"data": [icicle], "layout": layout, "config": config}
