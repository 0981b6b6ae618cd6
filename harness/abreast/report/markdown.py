"""A result as Markdown, ready to paste into a pull request."""

import re
from collections.abc import Iterable
from urllib.parse import quote

import pandas as pd

from abreast.report import document, tables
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


def render(blocks: Iterable[document.Block], plot: str | None = None) -> str:
    """`plot` is the name of an image beside the Markdown file."""
    return "\n\n".join(filter(None, (_block(block, plot) for block in blocks))) + "\n"


def _block(block: document.Block, plot: str | None) -> str:
    match block:
        case document.Heading(words, level):
            return f"{'#' * level} {escape(words)}"
        case document.Paragraph(words, lead):
            return f"**{escape(lead)}** {escape(words)}".rstrip() if lead else escape(words)
        case document.Bullets(items):
            return bullets(items)
        case document.Command(command):
            return _code(command)
        case document.Plot(description):
            return f"![{description}]({quote(plot)})" if plot else ""
        case document.Folded(title, inner):
            return f"<details><summary>{title}</summary>\n\n{render(inner)}\n</details>"
    return _table(block)


def _table(table: tables.Table) -> str:
    cells = [[escape(cell) for cell in row] for row in table.rows]
    frame = pd.DataFrame(cells, columns=[escape(heading) for heading in table.headings])
    figures = len(table.headings) - table.text_columns
    alignment = ["left"] * table.text_columns + ["right"] * figures
    return frame.to_markdown(
        index=False, disable_numparse=True, colalign=alignment if cells else None
    )


def _code(command: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}sh\n{printable(command)}\n{fence}"
