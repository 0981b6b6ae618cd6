"""abreast comment"""

from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits
from abreast.cli.options import option
from abreast.errors import BadInput


def command(
    path: Annotated[Path, typer.Argument(metavar="RESULT")],
    pull: Annotated[int | None, option("N", "The pull request's number.")] = None,
    commit: Annotated[str | None, option("SHA", "Or the open pull request with this head.")] = None,
    key: Annotated[str, option("NAME", "Comments with other keys are left alone.")] = "abreast",
) -> None:
    """Post a result on a GitHub pull request, or update the comment that is there."""
    with exits.sentences():
        from abreast.pull_request import GitHub, ReadOnly
        from abreast.report import export
        from abreast.results import store

        if (pull is None) == (commit is None):
            raise BadInput("Name the pull request with one of --pull and --commit.")
        markdown, github = export.render([store.load(path)], "markdown"), GitHub()
        try:
            if number := pull or github.pull_with_head(str(commit)):
                print(f"{github.post(number, markdown, key)} the comment on #{number}.")
            else:
                print("No open pull request has that head any more, so nothing was posted.")
        except ReadOnly as refusal:
            typer.echo(
                f"warning: nothing was posted, as with any fork's token. {refusal}", err=True
            )
