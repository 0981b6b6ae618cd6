"""abreast import"""

from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options


def command(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="The first is the baseline.")
    ],
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Turn the JSON of `vllm bench` or pytest-benchmark into a result."""
    with exits.sentences(summary=as_json):
        from abreast import pipeline
        from abreast.exchange.results import imported
        from abreast.report.terminal import console

        result = imported(paths, options.command_line())
        pipeline.publish(result, output, console(stderr=as_json))
    exits.conclude(result.summary, None, as_json=as_json)
