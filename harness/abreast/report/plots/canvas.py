"""What all plots share: their style, their colours and their labels."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable
from typing import Final

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from abreast.report import text
from abreast.results.result import Result
from abreast.system.text import printable

_COLOURS = ["#9aa0a6", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
BELOW: Final = "outside lower center"
_NARROW, _WIDE = 2.5, 20  # spans of an axis of ratios: even ticks below, and fewer above
_STYLE = {
    "text.parse_math": False,  # a "$" in a name is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def png(
    title: str, height: float, draw: Callable[[Figure], None], full_colour: bool = False
) -> bytes:
    """Returns the picture that `draw` makes on a figure of this height, in inches."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, height), layout="constrained")
        figure.suptitle(wrapped(title, 100), fontweight="bold")
        draw(figure)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=120, metadata={"Software": text.MARK})
    return image.getvalue() if full_colour else _with_a_palette(image)


def _with_a_palette(image: io.BytesIO) -> bytes:
    """A plot has few colours, and takes a third of the room this way."""
    smaller, mark = io.BytesIO(), PngInfo()
    mark.add_text("Software", text.MARK)
    Image.open(image).convert("RGB").quantize().save(smaller, "png", pnginfo=mark)
    return smaller.getvalue()


def as_ratios(axis: Axis) -> None:
    """Makes an axis logarithmic, so that half as fast and twice as fast lie equally far from 1.

    Call it once the axis has its limits.
    """
    axes, name = axis.axes, axis.axis_name  # type: ignore[attr-defined]
    limits = low, high = tuple(axis.get_view_interval())
    axes.set(**{f"{name}scale": "log", f"{name}lim": limits})
    steps = (1, 2, 5) if high > _WIDE * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(
        LogLocator(subs=steps) if high > _NARROW * low else MaxNLocator(7, steps=[1, 2, 5])
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axis.set_minor_locator(NullLocator())


def around(ratios: Iterable[float]) -> tuple[float, float]:
    """Returns limits for such an axis, with 1 and a little room."""
    shown = [1, *(each for each in ratios if 0 < each < math.inf)]
    room = max(1.01, (max(shown) / min(shown)) ** 0.06)
    return min(shown) / room, max(shown) * room


def of_timing(result: Result, title: str) -> str:
    """A plot is passed around without its report, so it carries the caveat itself."""
    return text.caveat(result) + title


def colour_at(position: int) -> str:
    """Returns the colour of a target or a line. The baseline's is grey."""
    return _COLOURS[position % len(_COLOURS)]


def wrapped(words: str, width: int) -> str:
    """Returns a user's words in at most three lines of this width."""
    return textwrap.fill(printable(words), width, max_lines=3, placeholder="...")
