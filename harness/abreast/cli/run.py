"""abreast run"""

from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option


@options.taking(options.WORKLOAD | options.REPEATS | options.LOAD | options.IMAGE | options.GIT)
def command(
    context: typer.Context,
    suite: options.SuiteName = "throughput",
    target: Annotated[
        list[str] | None,
        option(
            options.TARGET,
            "A target, once for each; the first is the baseline. Replaces the suite's targets.",
            "--target",
        ),
    ] = None,
    output: options.Output = None,
    profile: Annotated[
        Path | None, option("DIR", "Save torch profiler traces, from a separate, untimed pass.")
    ] = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Measure targets in alternation, and write the speed-up table."""
    with exits.sentences(summary=as_json):
        from abreast.report.terminal import console
        from abreast.run import run

        result, error = run(
            options.suite_from(context.params, target),
            command=options.command_line(),
            output=output,
            profiles=profile,
            ray=ray,
            out=console(stderr=as_json),
        )
    exits.conclude(result.summary, error, as_json=as_json)
