"""A result as Markdown, ready to paste into a pull request."""

import re
from collections.abc import Iterable
from urllib.parse import quote

import pandas as pd

from abreast.report.blocks import (
    Bullets,
    Command,
    Folded,
    Heading,
    Paragraph,
    Plot,
    ReportBlock,
    Table,
    for_files,
)
from abreast.report.text import MARK
from abreast.system.text import printable

HEADER = f"<!-- {MARK} -->\n"
# An underscore between letters or digits is not emphasis, and option names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())


def bullets(items: Iterable[str]) -> str:
    return "\n".join("- " + _LIST_MARKER.sub(r"\1\\\2", escape(item)) for item in items)


def render(blocks: Iterable[ReportBlock], plot: str | None = None) -> str:
    """`plot` is the name of an image beside the Markdown file."""
    return "\n\n".join(filter(None, (_block(block, plot) for block in for_files(blocks)))) + "\n"


def _block(block: ReportBlock, plot: str | None) -> str:
    match block:
        case Heading(words, level, _):
            return f"{'#' * level} {escape(words)}"
        case Paragraph(words, lead):
            return f"**{escape(lead)}** {escape(words)}".rstrip() if lead else escape(words)
        case Bullets(items, _):
            return bullets(items)
        case Command(command, _):
            return _code(command)
        case Plot(description):
            return f"![{description}]({quote(plot)})" if plot else ""
        case Folded(title, inner, _):
            return f"<details><summary>{title}</summary>\n\n{render(inner)}\n</details>"
    assert isinstance(block, Table)
    return _table(block)


def _table(table: Table) -> str:
    cells = [[escape(cell) for cell in row] for row in table.rows]
    frame = pd.DataFrame(cells, columns=[escape(heading) for heading in table.headings])
    figures = len(table.headings) - table.text_columns
    alignment = ["left"] * table.text_columns + ["right"] * figures
    return frame.to_markdown(index=False, disable_numparse=True, colalign=alignment)


def _code(command: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}sh\n{printable(command)}\n{fence}"
