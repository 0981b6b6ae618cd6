"""A result as a list of blocks, which Markdown and HTML then each spell in their own way."""

from collections.abc import Iterator
from typing import NamedTuple

from abreast.report import (
    findings,
    images,
    sentences,
    serving,
    speculation,
    tables,
    verdict,
    verdict_tables,
)
from abreast.report.tables import Table
from abreast.results.schema import Result


class Heading(NamedTuple):
    text: str
    level: int = 3


class Paragraph(NamedTuple):
    text: str = ""
    lead: str = ""  # in bold, before the text


class Bullets(NamedTuple):
    items: list[str]


class Command(NamedTuple):
    text: str


class Plot(NamedTuple):
    description: str


class Folded(NamedTuple):
    title: str
    blocks: list["Block"]


Block = Heading | Paragraph | Bullets | Command | Plot | Folded | Table
_PLOTS = {
    "pictures": "Each target's images, side by side",
    "pairs": "Both sides round by round, and the change in each pair",
    "loads": "Latency against throughput, with a point for each load",
    "crossover": "The speed-up against concurrency",
    "bars": "The figures above as bars, with a dot for each trial",
}


def blocks(result: Result) -> list[Block]:
    if result.checks_only:
        return list(_checks(result))
    return list(_comparison(result) if result.gate else _run(result))


def figures(result: Result) -> Iterator[Table]:
    """Of a run, on the terminal too."""
    yield from serving.tables(result)
    if result.cases[0].image:
        yield from images.tables(result)
    elif len(result.targets) > 1 or not result.summary.loads:
        yield from tables.speed_tables(result)
    yield from speculation.tables(result)


def _checks(result: Result) -> Iterator[Block]:
    yield Heading(findings.headline(result))
    yield findings.checks_table(result)
    yield from _failures(result)
    yield from _warnings(result, Paragraph(lead="Warnings"))
    yield Bullets([*sentences.workloads(result), *sentences.environment(result)])
    yield Command(result.command)


def _comparison(result: Result) -> Iterator[Block]:
    yield Heading(verdict.headline(result))
    yield from map(Paragraph, verdict.outputs(result))
    yield verdict_tables.metrics_table(result)
    yield Paragraph(f"{verdict_tables.sides(result)} {verdict_tables.footnote(result) or ''}")
    yield from map(Paragraph, verdict.explanations(result))
    yield from speculation.tables(result)
    if (hotspots := verdict_tables.hotspots_table(result)).rows:
        yield hotspots
    yield from _failures(result)
    yield from _differences(result)
    if advice := verdict.advice(result):
        yield Paragraph(advice, lead="Next:")
    yield from _warnings(result, Paragraph(lead="Warnings"))
    yield Plot(_PLOTS[plot_kind(result)])
    yield Folded(
        "How this was measured, and how to repeat it",
        [verdict_tables.breakdown_table(result), *_method(result)],
    )


def _run(result: Result) -> Iterator[Block]:
    yield Heading(result.suite, level=2)
    yield from (Paragraph(lead=sentence) for sentence in sentences.headlines(result))
    yield from figures(result)
    if result.summary.checks:
        yield tables.outputs_table(result)
    yield from _failures(result)
    yield from _differences(result)
    yield Plot(_PLOTS[plot_kind(result)])
    yield from _warnings(result, Heading("Warnings"))
    yield Heading("How it was measured")
    yield tables.launches_table(result)
    yield from _method(result)


def plot_kind(result: Result) -> str:
    if result.pictures:
        return "pictures"
    if result.gate:
        return "pairs"
    if len({point.case for point in result.summary.loads}) > 1:
        return "loads"
    return "crossover" if result.summary.crossovers else "bars"


def _differences(result: Result) -> Iterator[Block]:
    rows = [
        [
            own.case,
            own.target,
            f"{own.request}, {own.where}",
            own.shared,
            own.baseline,
            own.candidate,
        ]
        for own in result.differences
    ]
    headings = [
        "Case",
        "Target",
        "Request",
        "Both wrote",
        "Then the baseline",
        "Then the candidate",
    ]
    if rows:
        table = tables.without_lone_case(result, Table(headings, rows, 6))
        yield Folded("Where the outputs first differ", [table])


def _failures(result: Result) -> Iterator[Block]:
    for failure in findings.failures(result):
        yield from (Paragraph(lead=failure.title), Bullets(failure.lines), Command(failure.command))
    yield from map(Paragraph, findings.judges(result))


def _warnings(result: Result, title: Block) -> list[Block]:
    return [title, Bullets(result.summary.warnings)] if result.summary.warnings else []


def _method(result: Result) -> list[Block]:
    return [Bullets(list(sentences.method(result))), Command(result.command)]
