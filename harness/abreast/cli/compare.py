"""abreast compare"""

from pathlib import Path
from typing import Annotated, Any

import typer

from abreast.cli import exits, options
from abreast.cli.options import option
from abreast.errors import BadInput
from abreast.system.paths import names_a_file, user_path


@options.taking(options.WORKLOAD | options.EXACT | options.LOAD | options.IMAGE | options.GIT)
def command(
    context: typer.Context,
    suite: options.SuiteName = "gate",
    baseline: Annotated[str | None, option(options.TARGET, "The engine as it was.")] = None,
    candidate: Annotated[str | None, option(options.TARGET, "The engine with the change.")] = None,
    allow_inconclusive: Annotated[
        bool,
        typer.Option("--allow-inconclusive", help="Exit with 0, not 4, if the budget ends first."),
    ] = False,
    output: options.Output = None,
    profile: Annotated[
        Path | None,
        option("DIR", "List the operators and functions that changed most, and save traces."),
    ] = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Is the candidate slower than the baseline, or are its outputs wrong? Exit 1 if so."""
    with exits.sentences(summary=as_json):
        from abreast.compare import compare
        from abreast.report.terminal import console

        sides = [side for side in (baseline, candidate) if side is not None]
        if len(sides) == 1:
            raise BadInput("A comparison takes two targets; pass both --baseline and --candidate.")
        terms: dict[str, Any] = {
            "command": options.command_line(),
            "output": output,
            "allow_inconclusive": allow_inconclusive,
            "out": console(stderr=as_json),
        }
        if sides and all(map(names_a_file, sides)):
            from abreast.exchange.results import imported
            from abreast.pipeline import publish

            result, error = imported(list(map(user_path, sides)), terms["command"], gate=True), None
            publish(result, output, terms["out"])
        elif suite.rstrip("/").rpartition("/")[2] == "micro" or suite.endswith(".py"):
            from abreast.micro.gate import compare_micro

            settings = options.suite_from(context.params | {"suite": "gate"}, None).settings
            result, error = compare_micro(suite, sides, settings, **terms)
        else:
            result, error = compare(
                options.suite_from(context.params, sides, compare=True),
                profiles=profile,
                ray=ray,
                **terms,
            )
    inconclusive = 0 if allow_inconclusive else 4
    exits.conclude(result.summary, error, as_json=as_json, inconclusive=inconclusive)
