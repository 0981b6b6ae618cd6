"""What a report is made of. Markdown, HTML and the terminal each spell these in their own way."""

from collections.abc import Sequence
from typing import NamedTuple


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


ReportBlock = Heading | Paragraph | Bullets | Warnings | Command | Plot | Table | Folded
