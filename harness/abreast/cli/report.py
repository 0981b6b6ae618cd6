"""abreast report"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from abreast.cli import exits
from abreast.errors import BadInput, suggest
from abreast.report.formats import BY_EXTENSION, FORMATS

if TYPE_CHECKING:
    from abreast.report.export import Subject


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="RESULT...", help="Result files.")],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(FORMATS), help="Default: by --output's extension, else markdown."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Default: standard output. Markdown gets its plot beside it."
        ),
    ] = None,
) -> None:
    """Render stored results as Markdown, HTML, CSV, JSON, JUnit XML or `vllm bench` JSON."""
    with exits.sentences():
        format = chosen(format, output, FORMATS)

        from abreast.results import store

        deliver([store.load(path) for path in paths], format, output)


def chosen(format: str | None, output: Path | None, valid: Sequence[str]) -> str:
    format = format or BY_EXTENSION.get(output.suffix.lower() if output else "", "markdown")
    if format not in valid:
        raise BadInput(f"Unknown --format {format!r}; {suggest(format, valid)}")
    return format


def deliver(subjects: Sequence["Subject"], format: str, output: Path | None) -> None:
    from abreast.report import export

    if output is None:
        print(export.render(subjects, format), end="")
    else:
        for file in export.write(subjects, format, output):
            typer.echo(f"Wrote {file}", err=True)
