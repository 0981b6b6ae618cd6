"""The commands that start engines."""

import json
from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option
from abreast.errors import BadInput
from abreast.system.text import printable


@options.taking(options.WORKLOAD | options.REPEATS | options.LOAD | options.IMAGE | options.GIT)
def run(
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
    from abreast.commands.run import run

    exits.conclude(run(options.invocation(context.params, target)), as_json)


@options.taking(options.WORKLOAD | options.EXACT | options.LOAD | options.IMAGE | options.GIT)
def compare(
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
    from abreast.commands.compare import compare

    sides = [side for side in (baseline, candidate) if side is not None]
    if len(sides) == 1:
        raise BadInput("A comparison takes two targets; pass both --baseline and --candidate.")
    exits.conclude(compare(options.invocation(context.params, sides)), as_json)


@options.taking(options.WORKLOAD | options.EXACT | options.IMAGE | options.GIT)
def check(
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
    failure: Annotated[
        int, option("N", "With --replay: the N-th failure of a check that has several.")
    ] = 1,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Are a target's outputs right, allowing for rounding? Exit 1 if not."""
    from abreast.commands.check import check

    call = options.invocation(context.params, None if target is None else [target])
    exits.conclude(check(call, baseline, replay, failure), as_json)


@options.taking(options.WORKLOAD | options.EXACT | options.IMAGE | options.GIT)
def bisect(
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
    from abreast.commands.bisect import Bisection
    from abreast.system.terminal import console

    bisection = Bisection((good, bad), suite, options.settings_from(context.params), target, output)
    culprits, out = bisection.culprits(), console(stderr=as_json)
    for culprit in culprits:
        doubt = " one of these, since some had to be skipped" * (len(culprit.commits) > 1)
        out.print(f"The first bad commit ({culprit.symptom}) is{doubt}:", style="bold")
        for commit, subject in zip(culprit.commits, culprit.subjects, strict=True):
            out.print(printable(f"  {commit} {subject}"), soft_wrap=True)
    out.print(printable(f"Each step's result is in {bisection.folder}"), soft_wrap=True)
    if as_json:
        print(json.dumps({"culprits": [culprit.model_dump() for culprit in culprits]}, indent=2))
    raise typer.Exit(0 if all(len(culprit.commits) == 1 for culprit in culprits) else 4)


@options.taking(options.WORKLOAD | options.GIT)
def calibrate(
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
    from abreast.commands.calibrate import calibrate
    from abreast.commands.calibrate_gate import Effort, deadline_after

    effort = Effort(comparisons, fault or None, deadline_after(time_limit))
    call = options.invocation(
        context.params | {"suite": suite or ""}, None if target is None else [target]
    )
    figures = calibrate(call, effort, busy)
    if as_json:
        print(json.dumps(figures, indent=2))


def doctor(
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target", metavar="TARGET", help="Try these, and exit with 2 if one cannot run."
        ),
    ] = None,
) -> None:
    """Show what can run here, and what would spoil a measurement."""
    from abreast.commands.doctor import doctor

    raise typer.Exit(0 if doctor(target or []) else BadInput.exit_code)
