"""What all plots share: the style, the colours, and users' words as labels."""

import io
import textwrap
import warnings
from collections.abc import Callable

import matplotlib
from matplotlib.figure import Figure

from abreast.report import text
from abreast.system.text import printable

_COLOURS = ["#9aa0a6", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
_STYLE = {
    "text.parse_math": False,  # a "$" in a name is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def png(title: str, height: float, draw: Callable[[Figure], None]) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, height), layout="constrained")
        figure.suptitle(label(title, 100), fontweight="bold")
        draw(figure)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=120, metadata={"Software": text.MARK})
    return image.getvalue()


def colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def label(words: str, width: int) -> str:
    return textwrap.fill(printable(words), width, max_lines=3, placeholder="...")
