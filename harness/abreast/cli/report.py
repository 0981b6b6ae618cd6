"""abreast report"""

from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits
from abreast.errors import BadInput, suggest

_FORMATS = ("markdown", "csv", "json", "junit", "vllm-bench")
_EXTENSIONS = {".csv": "csv", ".json": "json", ".xml": "junit"}


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="RESULT...", help="Result files.")],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(_FORMATS), help="Default: by --output's extension, else markdown."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Default: standard output. Markdown gets its plot beside it."
        ),
    ] = None,
) -> None:
    """Render stored results as Markdown, CSV, JSON or JUnit XML."""
    with exits.sentences():
        format = format or _EXTENSIONS.get(output.suffix.lower() if output else "", "markdown")
        if format not in _FORMATS:
            raise BadInput(f"Unknown --format {format!r}; {suggest(format, _FORMATS)}")

        from abreast.report import export
        from abreast.results import store

        results = [store.load(path) for path in paths]
        if output is None:
            print(export.render(results, format), end="")
        else:
            for file in export.write(results, format, output):
                typer.echo(f"Wrote {file}", err=True)
