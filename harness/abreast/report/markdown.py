"""A result as Markdown, ready to paste into a pull request."""

import re
from collections.abc import Iterable
from urllib.parse import quote

import pandas as pd

from abreast.report import findings, sentences, speculation, tables, verdict, verdict_tables
from abreast.report.text import MARK, printable
from abreast.results.schema import Result

HEADER = f"<!-- {MARK} -->\n"
# An underscore between letters or digits is not emphasis, and option names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())


def bullets(items: Iterable[str]) -> str:
    return "\n".join("- " + _LIST_MARKER.sub(r"\1\\\2", escape(item)) for item in items)


def render(result: Result, plot: str | None) -> str:
    """`plot` is the name of an image beside the Markdown file."""
    if result.checks_only:
        return "\n\n".join(_checks(result)) + "\n"
    return "\n\n".join(_comparison(result, plot) if result.gate else _run(result, plot)) + "\n"


def _checks(result: Result) -> list[str]:
    blocks = [f"### {escape(findings.headline(result))}", _table(findings.checks_table(result))]
    blocks += _failures(result)
    if result.summary.warnings:
        blocks += ["**Warnings**", bullets(result.summary.warnings)]
    facts = [*sentences.workloads(result), *sentences.environment(result)]
    return [*blocks, bullets(facts), _code(result.command)]


def _failures(result: Result) -> list[str]:
    blocks = []
    for failure in findings.failures(result):
        blocks += [f"**{escape(failure.title)}**", bullets(failure.lines), _code(failure.command)]
    return [*blocks, *map(escape, findings.judges(result))]


def _comparison(result: Result, plot: str | None) -> list[str]:
    blocks = [f"### {escape(verdict.headline(result))}", *map(escape, verdict.outputs(result))]
    blocks += [_table(verdict_tables.metrics_table(result))]
    blocks += [escape(f"{verdict_tables.sides(result)} {verdict_tables.footnote(result) or ''}")]
    blocks += map(escape, verdict.explanations(result))
    blocks += map(_table, speculation.tables(result))
    if (hotspots := verdict_tables.hotspots_table(result)).rows:
        blocks.append(_table(hotspots))
    blocks += _failures(result)
    if advice := verdict.advice(result):
        blocks.append(f"**Next:** {escape(advice)}")
    if result.summary.warnings:
        blocks += ["**Warnings**", bullets(result.summary.warnings)]
    if plot:
        blocks.append(f"![Both sides round by round, and the change in each pair]({quote(plot)})")
    return [
        *blocks,
        "<details><summary>How this was measured, and how to repeat it</summary>",
        _table(verdict_tables.breakdown_table(result)),
        bullets(sentences.method(result)),
        _code(result.command),
        "</details>",
    ]


def _run(result: Result, plot: str | None) -> list[str]:
    blocks = [f"## {escape(result.suite)}"]
    blocks += [f"**{escape(sentence)}**" for sentence in sentences.headlines(result)]
    blocks += map(_table, [*tables.speed_tables(result), *speculation.tables(result)])
    if result.summary.checks:
        blocks.append(_table(tables.outputs_table(result)))
    if plot:
        bars = "The figures above as bars, with a dot for each trial"
        words = "The speed-up against concurrency" if result.summary.crossovers else bars
        blocks.append(f"![{words}]({quote(plot)})")
    if result.summary.warnings:
        blocks += ["### Warnings", bullets(result.summary.warnings)]
    blocks += [
        "### How it was measured",
        _table(tables.launches_table(result)),
        bullets(sentences.method(result)),
        _code(result.command),
    ]
    return blocks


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
