"""abreast bisect"""

import json
from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option


@options.taking(options.WORKLOAD | options.EXACT | options.IMAGE | options.GIT)
def command(
    context: typer.Context,
    good: Annotated[str, typer.Argument(help="A commit that is fast and right.")],
    bad: Annotated[str, typer.Argument(help="A later one that is not.")],
    suite: options.SuiteName = "gate",
    target: Annotated[
        str | None, option("ENGINE[,option=value...]", "Default: the repository's engine.")
    ] = None,
    output: Annotated[Path, option("DIR", "Where its folder goes. Default: results.")] = Path(
        "results"
    ),
    as_json: options.Json = False,
) -> None:
    """Find the commit behind a slowdown or a failing check. The same command resumes."""
    with exits.sentences(summary=as_json):
        from abreast.bisection import Bisection
        from abreast.report.terminal import console
        from abreast.system.text import printable

        overrides = options.overrides_from(context.params)
        bisection = Bisection((good, bad), suite, overrides, target, output, console(stderr=True))
        culprits, out = bisection.culprits(), console(stderr=as_json)
    for own in culprits:
        doubt = "" if len(own.commits) == 1 else " one of these, since some had to be skipped"
        out.print(f"The first bad commit ({own.symptom}) is{doubt}:", style="bold")
        for commit, subject in zip(own.commits, own.subjects, strict=True):
            out.print(printable(f"  {commit} {subject}"), soft_wrap=True)
    out.print(printable(f"Each step's result is in {bisection.folder}"), soft_wrap=True)
    if as_json:
        print(json.dumps({"culprits": [own.model_dump() for own in culprits]}, indent=2))
    raise typer.Exit(0 if all(len(own.commits) == 1 for own in culprits) else 4)
