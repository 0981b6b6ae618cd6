"""A report's blocks on the terminal."""

from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console, JustifyMethod
from rich.text import Text

from abreast.report.blocks import Bullets, Command, Folded, Heading, Paragraph, ReportBlock, Table
from abreast.system.text import printable

_COLOURS = {"": "", "pass": "green", "inconclusive": "yellow", "regression": "red", "error": "red"}


def print_blocks(out: Console, blocks: Iterable[ReportBlock]) -> None:
    """Prints all but the plots, the fine print, and the warnings that went to standard error."""
    spaced = True
    for block in blocks:
        if not spaced and (isinstance(block, Table) and block.rows):
            out.print()
        match block:
            case Heading(words, _, verdict):
                out.print(printable(words), style=f"bold {_COLOURS[verdict]}")
            case Paragraph(words, lead):
                space = " " if lead and words else ""
                out.print(Text.assemble((printable(lead), "bold"), space, printable(words)))
            case Bullets([_, *_] as items, _):
                out.print(*(f"  {printable(item)}" for item in items), sep="\n", soft_wrap=True)
            case Command(command, label) if label:
                out.print(printable(f"  {label}: {command}"), soft_wrap=True)
            case Folded(title, inner, True):
                print_blocks(out, [Paragraph(lead=title), *inner])
            case Table(rows=[_, *_]):
                _print_table(out, block)
            case _:
                continue
        spaced = isinstance(block, Table)


def print_warnings(out: Console, warnings: Iterable[str]) -> None:
    """Prints each on a line of its own."""
    for warning in warnings:
        out.print(f"warning: {printable(warning)}", style="yellow", soft_wrap=True)


def _print_table(out: Console, table: Table) -> None:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for index, heading in enumerate(table.headings):
        side: JustifyMethod = "left" if index < table.text_columns else "right"
        grid.add_column(Text(printable(heading)), justify=side, overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    out.print(grid)
    out.print()
