"""abreast calibrate"""

import json
from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option


@options.taking(options.WORKLOAD | options.GIT)
def command(
    context: typer.Context,
    suite: Annotated[
        str | None,
        typer.Argument(
            metavar="SUITE", help="Default: determinism, then gate.", show_default=False
        ),
    ] = None,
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
            "A slowdown or an output fault to plant, once for each, or 'none'. "
            "Default: the margin, steady and rare; or every output fault.",
        ),
    ] = None,
    busy: Annotated[
        bool, typer.Option("--busy", help="Run a bursty busy process beside the engines.")
    ] = False,
    time_limit: Annotated[
        str | None, option("10m", "Start no comparison after this long; run again to go on.")
    ] = None,
    output: Annotated[
        Path | None,
        option(
            "PATH", "The file to resume and add to. Default: one under results/ for this set-up."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Count the false alarms and misses of the gate, or of the checks (SUITE: determinism)."""
    with exits.sentences(summary=as_json):
        from abreast.calibrate.counting import tally
        from abreast.calibrate.repeat import calibrate
        from abreast.report.terminal import console

        out, faults = console(stderr=as_json), fault or None
        targets = None if target is None else [target]
        timed = suite != "determinism" and all(map(_is_timed, faults or ()))
        figures: dict[str, object] = {}
        error = None
        named = {name for name, value in context.params.items() if value}
        # With nothing chosen, both: the checks first, since they take less time.
        if not timed or (named <= {"model", "as_json", "comparisons"} and comparisons == 10):
            from abreast.calibrate.outputs import calibrate_outputs

            given = context.params | {"suite": suite or "determinism"}
            given["model"] = given["model"] if given["model"] and not timed else "tiny"
            figures, error = calibrate_outputs(
                options.suite_from(given, targets or ["builtin"]),
                comparisons=comparisons,
                faults=faults,
                time_limit=time_limit,
                output=output,
                out=out,
            )
        if timed and not error:
            calibration, error = calibrate(
                options.suite_from(
                    context.params | {"suite": suite or "gate"}, targets, compare=True
                ),
                comparisons=comparisons,
                faults=faults,
                busy=busy,
                time_limit=time_limit,
                output=output,
                out=out,
            )
            figures["counts"] = [row.model_dump() for row in tally(calibration)]
    if as_json:
        print(json.dumps(figures, indent=2))
    if error:
        exits.fail(error)


def _is_timed(fault: str) -> bool:
    """The name of an output fault has a hyphen, and no slowdown has."""
    return "-" not in fault or fault.lower().startswith("slow")
