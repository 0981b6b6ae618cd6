"""A document as one HTML file that loads nothing and runs nothing."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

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

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --ink: #1f2328; --paper: #fff; --line: #d1d9e0; --tint: #f6f8fa;
  --good: #1a7f37; --bad: #cf222e; --unsure: #9a6700 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --paper: #0d1117; --line: #3d444d;
  --tint: #161b22; --good: #3fb950; --bad: #ff7b72; --unsure: #d29922 } }
body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem; background: var(--paper);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word }
section + section { margin-top: 3rem }
section > :first-child { border-left: 5px solid var(--line); padding-left: .7rem;
  font-size: 1.3rem }
.pass > :first-child { border-color: var(--good) }
.regression > :first-child, .error > :first-child { border-color: var(--bad) }
.inconclusive > :first-child { border-color: var(--unsure) }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid var(--line); padding: .3rem .7rem; text-align: left;
  vertical-align: top }
th { background: var(--tint); vertical-align: bottom }
.figure { text-align: right }
pre { background: var(--tint); padding: .7rem; white-space: pre-wrap }
img { max-width: 100%; border-radius: 6px }
summary { cursor: pointer; font-weight: 600 }
details { margin: 1rem 0 }
"""


class Section(NamedTuple):
    """One report of a page."""

    blocks: Sequence[ReportBlock]
    png: bytes | None

    @property
    def verdict(self) -> str:
        """That of its headline, if it has one."""
        return next((block.verdict for block in self.blocks if isinstance(block, Heading)), "")


def render(title: str, sections: Sequence[Section]) -> str:
    body = "".join(
        f'<section class="{own.verdict}">\n{_blocks(own.blocks, own.png)}</section>\n'
        for own in sections
    )
    return (
        f'<!doctype html>\n<!-- {MARK} -->\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(title)}</title>\n<style>{_STYLE}</style>\n<main>\n{body}</main>\n</html>\n"
    )


def _text(words: str) -> str:
    return html.escape(printable(words))


def _blocks(blocks: Iterable[ReportBlock], png: bytes | None) -> str:
    return "".join(_block(block, png) + "\n" for block in for_files(blocks))


def _block(block: ReportBlock, png: bytes | None) -> str:
    match block:
        case Heading(words, level, _):
            return f"<h{level}>{_text(words)}</h{level}>"
        case Paragraph(words, lead):
            return f"<p>{lead and f'<strong>{_text(lead)}</strong> '}{_text(words)}</p>"
        case Bullets(items, _):
            return f"<ul>{''.join(f'<li>{_text(item)}</li>' for item in items)}</ul>"
        case Command(command, _):
            return f"<pre><code>{_text(command)}</code></pre>"
        case Plot(description):
            source = f"data:image/png;base64,{base64.b64encode(png or b'').decode()}"
            return f'<img alt="{_text(description)}" src="{source}">' if png else ""
        case Folded(title, inner, _):
            return (
                f"<details open><summary>{_text(title)}</summary>\n{_blocks(inner, png)}</details>"
            )
    assert isinstance(block, Table)
    return _table(block)


def _table(table: Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        kinds = ("" if i < table.text_columns else ' class="figure"' for i in range(len(cells)))
        own = (
            f"<{tag}{kind}>{_text(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True)
        )
        return f"<tr>{''.join(own)}</tr>\n"

    rows = row("th", table.headings) + "".join(row("td", cells) for cells in table.rows)
    return f'<div class="table"><table>\n{rows}</table></div>'
