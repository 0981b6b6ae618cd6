"""A result on the terminal."""

import sys
from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from abreast.report import (
    document,
    findings,
    sentences,
    speculation,
    tables,
    verdict,
    verdict_tables,
)
from abreast.results.schema import Result
from abreast.system.text import printable


def console(*, stderr: bool = False) -> Console:
    """Prints users' text as text. A log or a pipe has no width to wrap at."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 400
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def print_table(out: Console, table: tables.Table) -> None:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for index, heading in enumerate(table.headings):
        grid.add_column(
            Text(printable(heading)),
            justify="left" if index < table.text_columns else "right",
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    out.print(grid)
    out.print()


def print_blocks(out: Console, blocks: Iterable[document.Block]) -> None:
    for block in blocks:
        if isinstance(block, tables.Table):
            print_table(out, block)
        elif isinstance(block, document.Heading):
            out.print(printable(block.text) + "\n", style="bold")
        elif isinstance(block, document.Bullets):
            print_warnings(out, block.items)


def print_result(out: Console, result: Result) -> None:
    if result.checks_only:
        _print_checks(out, result)
    else:
        (_print_comparison if result.gate else _print_run)(out, result)


def _print_headline(out: Console, result: Result, headline: str) -> None:
    colour = {"pass": "green", "inconclusive": "yellow"}.get(result.summary.verdict, "red")
    out.print(printable(headline), style=f"bold {colour}")


def _print_checks(out: Console, result: Result) -> None:
    _print_headline(out, result, findings.headline(result))
    out.print()
    print_table(out, findings.checks_table(result))
    _print_failures(out, result)


def _print_failures(out: Console, result: Result) -> None:
    for failure in findings.failures(result):
        out.print(failure.title, style="bold red")
        for line in (*failure.lines, f"Repeat it: {failure.command}"):
            out.print(f"  {printable(line)}", soft_wrap=True)
        out.print()
    for sentence in findings.judges(result):
        out.print(sentence)


def _print_comparison(out: Console, result: Result) -> None:
    def say(*lines: str | None) -> None:
        for line in filter(None, lines):
            out.print(printable(line))

    _print_headline(out, result, verdict.headline(result))
    say(*verdict.outputs(result), *verdict.explanations(result))
    out.print()
    brief = len(result.cases) > tables.MANY_CASES  # the Markdown has the rest
    for table in (
        verdict_tables.metrics_table(result),
        *([] if brief else [verdict_tables.breakdown_table(result)]),
        *speculation.tables(result),
        verdict_tables.hotspots_table(result),
    ):
        if table.rows:
            print_table(out, table)
    _print_failures(out, result)
    say(verdict_tables.footnote(result), verdict_tables.sides(result))
    if not brief:
        say(*sentences.workloads(result), *verdict.measured(result))
    if advice := verdict.advice(result):
        say(f"Next: {advice}")


def _print_run(out: Console, result: Result) -> None:
    out.print()
    for sentence in sentences.headlines(result):
        out.print(printable(sentence), style="bold")
    brief = len(result.cases) > tables.MANY_CASES  # the Markdown has the rest
    for sentence in sentences.workloads(result)[: 1 if brief else None]:
        out.print(printable(sentence))
    out.print()
    for table in (
        *document.figures(result),
        tables.outputs_table(result),
        tables.launches_table(result),
    ):
        if table.rows:
            print_table(out, table)
    _print_failures(out, result)


def print_warnings(out: Console, warnings: Iterable[str]) -> None:
    for warning in warnings:
        out.print(f"warning: {printable(warning)}", style="yellow", soft_wrap=True)
