"""Reports as one HTML file that loads nothing. It runs only the viewer of its flame graphs."""

import base64
import hashlib
import html
from collections.abc import Sequence

from markdown_it import MarkdownIt

from abreast.report import flames, markdown
from abreast.report.blocks import FlameGraph, Heading, ReportBlock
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
table { display: block; overflow-x: auto; margin: 1rem 0; border-collapse: collapse;
  font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid var(--line); padding: .3rem .7rem; text-align: left;
  vertical-align: top }
th { background: var(--tint); vertical-align: bottom }
pre { background: var(--tint); padding: .7rem; white-space: pre-wrap }
img { max-width: 100%; border-radius: 6px }
summary { cursor: pointer; font-weight: 600 }
details { margin: 1rem 0 }
"""


def render(title: str, reports: Sequence[tuple[Sequence[ReportBlock], bytes | None]]) -> str:
    """Returns a page with a section for each report's blocks and plot."""
    convert, body, programs = MarkdownIt("commonmark").enable("table").render, "", list[str]()
    for blocks, png in reports:
        verdict = next((block.verdict for block in blocks if isinstance(block, Heading)), "")
        image = f"data:image/png;base64,{base64.b64encode(png).decode()}" if png else None
        inner = convert(markdown.render(blocks, image))
        for graph in (block for block in blocks if isinstance(block, FlameGraph)):
            inner, programs = inner + flames.section(graph), programs or list(flames.programs())
        body += f'<section class="{verdict}">\n{inner}</section>\n'
    digests = (base64.b64encode(hashlib.sha256(each.encode()).digest()) for each in programs)
    allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests) or "'none'"
    scripts = "".join(f"<script>{each}</script>\n" for each in programs)
    return (
        f'<!doctype html>\n<!-- {MARK} -->\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}; script-src {allowed}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(printable(title))}</title>\n<style>{_STYLE}</style>\n"
        f"<main>\n{body}</main>\n{scripts}</html>\n"
    )
