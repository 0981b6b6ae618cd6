"""abreast calibrate"""

import json
from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option


def command(
    context: typer.Context,
    suite: options.SuiteName = "gate",
    target: Annotated[
        str | None,
        option(
            options.TARGET, "Compared with itself. Default: the suite's first, or transformers."
        ),
    ] = None,
    comparisons: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, help="Of each kind, earlier ones included; 0 only reports."
        ),
    ] = 10,
    fault: Annotated[
        list[str] | None,
        option(
            "slow:N%[:rare]",
            "A slowdown to plant, once for each, or 'none'. Default: the margin, steady and rare.",
        ),
    ] = None,
    busy: Annotated[
        bool, typer.Option("--busy", help="Run a bursty busy process beside the engines.")
    ] = False,
    time_limit: Annotated[
        str | None, option("10m", "Start no comparison after this long; run again to go on.")
    ] = None,
    model: options.Model = None,
    dataset: options.Dataset = None,
    num_prompts: options.NumPrompts = None,
    input_len: options.InputLen = None,
    output_len: options.OutputLen = None,
    seed: options.Seed = None,
    assignments: options.Assignments = None,
    margin: options.Margin = None,
    budget: options.Budget = None,
    output: Annotated[
        Path | None,
        option(
            "PATH", "The file to resume and add to. Default: one under results/ for this set-up."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Count the gate's false alarms and misses on this machine."""
    with exits.sentences(summary=as_json):
        from abreast.calibrate.counting import tally
        from abreast.calibrate.repeat import calibrate
        from abreast.report.terminal import console

        calibration, error = calibrate(
            options.suite_from(context.params, None if target is None else [target]),
            comparisons=comparisons,
            faults=fault or None,
            busy=busy,
            time_limit=time_limit,
            output=output,
            out=console(stderr=as_json),
        )
    if as_json:
        print(json.dumps({"counts": [row.model_dump() for row in tally(calibration)]}, indent=2))
    if error:
        exits.fail(error)
