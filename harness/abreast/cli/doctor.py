"""abreast doctor"""

from typing import Annotated

import typer

from abreast.cli import exits
from abreast.errors import BadInput


def command(
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target", metavar="TARGET", help="Try these, and exit with 2 if one cannot run."
        ),
    ] = None,
) -> None:
    """Show what can run here, and what would spoil a measurement."""
    with exits.sentences():
        from abreast.doctor import doctor

        if not doctor(target or []):
            raise typer.Exit(BadInput.exit_code)
