"""abreast history"""

from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options, report
from abreast.cli.options import option

_FORMATS = ("markdown", "html", "json")


def command(
    folder: Annotated[Path, typer.Argument(help="Searched for results.")] = Path("results"),
    since: Annotated[str | None, option("DATE", "Leave out earlier results.")] = None,
    format: Annotated[
        str | None, option("|".join(_FORMATS), "Default: by --output's extension, else a table.")
    ] = None,
    output: Annotated[Path | None, option("PATH", "Default: standard output.")] = None,
    as_json: options.Json = False,
) -> None:
    """Trends, change points and chained speed-ups. Exit 1 if small slowdowns have added up."""
    with exits.sentences():
        from abreast.history.trends import history

        found = history(folder, since)
        if format or output or as_json:
            report.deliver(
                [found], report.chosen("json" if as_json else format, output, _FORMATS), output
            )
        else:
            from abreast.report import history as document
            from abreast.report import terminal

            terminal.print_blocks(terminal.console(), document.blocks(found))
    raise typer.Exit(int(any(trend.crept for trend in found.trends)))
