"""What a report is made of. Markdown, HTML and the terminal each spell these in their own way."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from abreast.results.blame import Call


class Heading(NamedTuple):
    """A title, or a headline that is coloured by its verdict."""

    text: str
    level: int = 3
    verdict: str = ""


class Paragraph(NamedTuple):
    """Text, after a `lead` in bold."""

    text: str = ""
    lead: str = ""


class Bullets(NamedTuple):
    """A list. The terminal leaves out its fine print."""

    items: Sequence[str]
    fine_print: Sequence[str] = ()


class Warnings(NamedTuple):
    """The terminal has shown these already, on standard error."""

    title: "Heading | Paragraph"
    items: Sequence[str]


class Command(NamedTuple):
    """A line for a shell. The terminal shows it only if it has a label."""

    text: str
    label: str = ""


class Plot(NamedTuple):
    """The place of the report's picture."""

    description: str


class FlameGraph(NamedTuple):
    """Only HTML can draw it."""

    title: str
    calls: Sequence[Call]


class Table(NamedTuple):
    """Cells of plain text. One with no rows is left out."""

    headings: list[str]
    rows: list[list[str]]
    text_columns: int  # the first so many; the rest hold figures


class Folded(NamedTuple):
    """Detail that a reader opens."""

    title: str
    blocks: list["ReportBlock"]
    on_terminal: bool = True


ReportBlock = (
    Heading | Paragraph | Bullets | Warnings | Command | Plot | FlameGraph | Table | Folded
)


def folded(title: str, blocks: Iterable[ReportBlock], on_terminal: bool = True) -> Iterator[Folded]:
    """Yields them under a title, unless they have nothing to show."""
    if shown := [each for each in blocks if not isinstance(each, Table) or each.rows]:
        yield Folded(title, shown, on_terminal)
