"""abreast check"""

from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option


@options.taking(options.WORKLOAD | options.EXACT | options.IMAGE | options.GIT)
def command(
    context: typer.Context,
    suite: options.SuiteName = "determinism",
    target: Annotated[
        str | None, option(options.TARGET, "The engine to check. Default: the suite's last.")
    ] = None,
    baseline: Annotated[
        str | None,
        option(
            "TARGET_OR_RESULT", "Compare outputs with this engine's, or with a stored result's."
        ),
    ] = None,
    only: Annotated[
        list[str] | None, option("CHECK", "Run this check, once for each; see `abreast list`.")
    ] = None,
    replay: Annotated[
        Path | None, option("RESULT", "Run only the requests that failed in this result.")
    ] = None,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Are a target's outputs right, allowing for rounding? Exit 1 if not."""
    with exits.sentences(summary=as_json):
        from abreast.check import check
        from abreast.report.terminal import console

        result, error = check(
            options.suite_from(context.params, None if target is None else [target]),
            baseline=baseline,
            replay=replay,
            command=options.command_line(),
            output=output,
            out=console(stderr=as_json),
        )
    exits.conclude(result.summary, error, as_json=as_json)
