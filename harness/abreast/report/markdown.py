"""A result as Markdown, ready to paste into a pull request."""

import re
from collections.abc import Iterable

from tabulate import tabulate

from abreast.report.blocks import (
    Bullets,
    Command,
    FlameGraph,
    Folded,
    Heading,
    Paragraph,
    Plot,
    ReportBlock,
    Table,
    Warnings,
)
from abreast.report.text import MARK
from abreast.system.text import printable

HEADER = f"<!-- {MARK} -->\n"
# An underscore between letters or digits is not emphasis, and option names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=[A-Za-z0-9])")  # which no backslash switches off
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def escape(text: str) -> str:
    """Returns Markdown that reads as this very text."""
    marked = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    return _MENTION.sub("@\u2060", marked)


def bullets(items: Iterable[str]) -> str:
    """Returns a list whose items stay text."""
    return "\n".join("- " + _LIST_MARKER.sub(r"\1\\\2", escape(item)) for item in items)


def render(blocks: Iterable[ReportBlock], plot: str | None = None) -> str:
    """Returns the blocks as Markdown. `plot` is the URL of their picture."""
    return "\n\n".join(filter(None, (_block(block, plot) for block in blocks))) + "\n"


def _block(block: ReportBlock, plot: str | None) -> str:
    match block:
        case Heading(words, level, _):
            return f"{'#' * level} {escape(words)}"
        case Paragraph(words, lead):
            return f"**{escape(lead)}** {escape(words)}".rstrip() if lead else escape(words)
        case Bullets(items, fine_print):
            return bullets([*items, *fine_print])
        case Warnings(title, items):
            return f"{_block(title, None)}\n\n{bullets(items)}".lstrip() if items else ""
        case Command(command, _):
            return _code(command)
        case Plot(description):
            return f"![{description}]({plot})" if plot else ""
        case FlameGraph():
            return ""
        case Folded(title, inner, _):
            return f"<details><summary>{title}</summary>\n\n{render(inner)}\n</details>"
    return _table(block) if block.rows else ""


def _table(table: Table) -> str:
    cells = [[escape(cell) for cell in row] for row in table.rows]
    headings = [escape(heading) for heading in table.headings]
    figures = len(table.headings) - table.text_columns
    alignment = ["left"] * table.text_columns + ["right"] * figures
    return tabulate(cells, headings, "pipe", disable_numparse=True, colalign=alignment)


def _code(command: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}sh\n{printable(command)}\n{fence}"
