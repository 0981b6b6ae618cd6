"""Each command's parameters. What it needs is imported when it runs, to keep --help quick."""

import json
from collections.abc import Sequence
from pathlib import Path

import typer

from abreast.cli import exits, options
from abreast.cli.options import TARGET, option
from abreast.errors import BadInput, suggest
from abreast.report import BY_EXTENSION, FORMATS
from abreast.system.text import printable

_OF_OUTPUTS = options.EXACT | options.QUALITY
_OF_TARGETS = options.GIT | options.SERVER


@options.taking(
    options.WORKLOAD
    | options.REPEATS
    | options.QUALITY
    | options.LOAD
    | options.IMAGE
    | _OF_TARGETS
)
def run(
    context: typer.Context,
    suite: str = options.suite("throughput"),
    target: list[str] | None = option(
        TARGET, "A target, once for each; the first is the baseline. Replaces the suite's targets."
    ),
    output: Path | None = options.OUTPUT,
    profile: Path | None = option(
        "DIR", "Save torch profiler traces, from a separate, untimed pass."
    ),
    ray: str | None = options.RAY,
    as_json: bool = options.JSON,
) -> None:
    """Measure targets in alternation, and write the speed-up table."""
    from abreast.commands.run import run

    exits.conclude(run(options.invocation(context.params, target)), as_json)


@options.taking(
    options.WORKLOAD | _OF_OUTPUTS | options.LOAD | options.IMAGE | _OF_TARGETS | options.DEVICES
)
def compare(
    context: typer.Context,
    suite: str = options.suite("gate"),
    baseline: str | None = option(TARGET, "The engine as it was."),
    candidate: str | None = option(TARGET, "The engine with the change."),
    everything: bool = typer.Option(
        False, "--all", help="Time every scenario and run every check, whatever has changed."
    ),
    scenario: list[str] | None = options.SCENARIO,
    allow_inconclusive: bool = typer.Option(
        False, "--allow-inconclusive", help="Exit with 0, not 4, if something is left unknown."
    ),
    require_gain: bool = typer.Option(
        False, "--require-gain", help="Go on until a gain is shown or ruled out; exit 0 if shown."
    ),
    time_limit: str | None = option("20m", "The wall time allowed, start-up and checks included."),
    continues: Path | None = option(
        "RESULT", "Go on from this result of the same command, with a larger budget.", "--continue"
    ),
    output: Path | None = options.OUTPUT,
    profile: Path | None = option(
        "DIR", "List the operators and functions that changed most, and save traces."
    ),
    ray: str | None = options.RAY,
    as_json: bool = options.JSON,
) -> None:
    """Is the candidate slower than the baseline, or are its outputs wrong? Exit 1 if so."""
    from abreast.commands.compare import compare

    sides = [side for side in (baseline, candidate) if side is not None]
    if len(sides) == 1:
        raise BadInput("A comparison takes two targets; pass both --baseline and --candidate.")
    exits.conclude(compare(options.invocation(context.params, sides)), as_json)


@options.taking(options.WORKLOAD | _OF_OUTPUTS | options.IMAGE | _OF_TARGETS)
def check(
    context: typer.Context,
    suite: str = options.suite("determinism"),
    target: str | None = option(TARGET, "The engine to check. Default: the suite's last."),
    baseline: str | None = option(
        "TARGET_OR_RESULT", "Compare outputs with this engine's, or with a stored result's."
    ),
    only: list[str] | None = option("CHECK", "Run this check, once for each; see `abreast list`."),
    replay: Path | None = option("RESULT", "Run only the requests that failed in this result."),
    failure: int = option(
        "N", "With --replay: the N-th failure of a check that has several.", default=1
    ),
    output: Path | None = options.OUTPUT,
    as_json: bool = options.JSON,
) -> None:
    """Are a target's outputs right, allowing for rounding? Exit 1 if not."""
    from abreast.commands.check import check

    call = options.invocation(context.params, None if target is None else [target])
    exits.conclude(check(call, baseline, replay, failure), as_json)


@options.taking(options.WORKLOAD | options.EXACT | options.IMAGE | _OF_TARGETS | options.DEVICES)
def bisect(
    context: typer.Context,
    good: str = typer.Argument(..., help="A commit that is fast and right."),
    bad: str = typer.Argument(..., help="A later one that is not."),
    suite: str = options.suite("gate"),
    target: str | None = option("ENGINE[,option=value...]", "Default: the repository's engine."),
    scenario: list[str] | None = options.SCENARIO,
    hunks: bool = typer.Option(
        False, "--hunks", help="Search the hunks of their diff. BAD may be '.', the working tree."
    ),
    output: Path = option(
        "DIR", "Where its folder goes. Default: results.", default=Path("results")
    ),
    as_json: bool = options.JSON,
) -> None:
    """Find the commit or hunk behind a slowdown or a failing check. The same command resumes."""
    from abreast.commands.bisect import Bisection
    from abreast.system.terminal import console

    settings, unit = options.settings_from(context.params), "hunk" if hunks else "commit"
    bisection = Bisection((good, bad), suite, settings, target, output, hunks)
    culprits, out = bisection.culprits(), console(stderr=as_json)
    for culprit in culprits:
        doubt = " one of these, since some had to be skipped" if culprit.commits[1:] else ""
        symptom = culprit.symptom + (f" in {culprit.scenario}" if culprit.scenario else "")
        out.print(printable(f"The first bad {unit} ({symptom}) is{doubt}:"), style="bold")
        for commit, subject in zip(culprit.commits, culprit.subjects, strict=True):
            out.print(
                printable(f"  {subject}" if hunks else f"  {commit} {subject}"), soft_wrap=True
            )
    out.print(printable(f"Each step's result is in {bisection.folder}"), soft_wrap=True)
    if as_json:
        print(json.dumps({"culprits": [culprit.model_dump() for culprit in culprits]}, indent=2))
    raise typer.Exit(0 if all(len(culprit.commits) == 1 for culprit in culprits) else 4)


@options.taking(options.WORKLOAD | _OF_TARGETS)
def calibrate(
    context: typer.Context,
    suite: str | None = typer.Argument(
        None, metavar="SUITE", help="Default: determinism, then gate.", show_default=False
    ),
    target: str | None = option(
        TARGET, "Compared with itself. Default: the suite's first, or transformers."
    ),
    comparisons: int = typer.Option(
        10, metavar="N", min=0, help="Of each kind, earlier ones included; 0 only reports."
    ),
    fault: list[str] | None = option(
        "slow:N%[:rare]",
        "A slowdown or an output fault to plant, once for each; 'none'; or 'harmless', for the "
        "whole gate. Default: the margin, steady and rare, and harmless; or every output fault.",
    ),
    busy: bool = typer.Option(
        False, "--busy", help="Run a bursty busy process beside the engines."
    ),
    time_limit: str | None = option(
        "10m", "Start no comparison after this long; run again to go on."
    ),
    output: Path | None = option(
        "PATH", "The file to resume and add to. Default: one under results/ for this set-up."
    ),
    as_json: bool = options.JSON,
) -> None:
    """Count the false alarms and misses of the gate, or of the checks (SUITE: determinism)."""
    from abreast.commands.calibrate import calibrate
    from abreast.commands.calibrate_gate import Effort
    from abreast.gate.budget import TimeLimit

    effort = Effort(comparisons, fault or None, TimeLimit(time_limit))
    targets = None if target is None else [target]
    call = options.invocation(context.params | {"suite": suite or ""}, targets)
    figures = calibrate(call, effort, busy)
    if as_json:
        print(json.dumps(figures, indent=2))


def doctor(
    target: list[str] | None = option(TARGET, "Try these, and exit with 2 if one cannot run."),
) -> None:
    """Show what can run here, and what would spoil a measurement."""
    from abreast.commands.doctor import doctor

    raise typer.Exit(0 if doctor(target or []) else BadInput.exit_code)


_HISTORY_FORMATS = ("markdown", "html", "json")
_SHARE_PROMPTS = typer.Option(False, "--share-prompts", help="Quote your own prompts and outputs.")


def report(
    paths: list[Path] = typer.Argument(..., metavar="RESULT...", help="Result files."),
    format: str | None = option(
        "|".join(FORMATS), "Default: by --output's extension, else markdown."
    ),
    output: Path | None = option(
        "PATH", "Default: standard output. Markdown gets its plot beside it."
    ),
    share_prompts: bool = _SHARE_PROMPTS,
) -> None:
    """Render stored results as Markdown, HTML, CSV, JSON, JUnit XML and other formats."""
    from abreast.commands.files import deliver
    from abreast.gate.decision import reopen
    from abreast.results.sharing import declare_public

    format, results = _format(format, output, FORMATS), map(reopen, paths)
    deliver(list(map(declare_public, results) if share_prompts else results), format, output)


def share(
    path: Path = typer.Argument(..., metavar="RESULT"),
    folder: Path = typer.Argument(..., metavar="FOLDER", help="A new folder."),
) -> None:
    """Copy a result and its reports to a folder, without your own prompts and outputs."""
    from abreast.commands.share import share
    from abreast.gate.decision import reopen

    for written in share(reopen(path), path, folder):
        typer.echo(f"Wrote {printable(str(written))}")


def history(
    folder: Path = typer.Argument(Path("results"), help="Searched for results."),
    since: str | None = option("DATE", "Leave out earlier results."),
    format: str | None = option(
        "|".join(_HISTORY_FORMATS), "Default: by --output's extension, else a table."
    ),
    output: Path | None = option("PATH", "Default: standard output."),
    as_json: bool = options.JSON,
) -> None:
    """Trends, change points and chained speed-ups. Exit 1 if small slowdowns have added up."""
    from abreast.commands.files import deliver, history

    chosen = _format("json" if as_json else format, output, _HISTORY_FORMATS)
    found = history(folder, since)
    deliver([found], chosen if format or output or as_json else None, output)
    raise typer.Exit(int(found.verdict == "regression"))


def import_(
    context: typer.Context,
    paths: list[Path] = typer.Argument(..., metavar="FILE...", help="The first is the baseline."),
    output: Path | None = options.OUTPUT,
    as_json: bool = options.JSON,
) -> None:
    """Make a result from the files of `vllm bench`, guidellm, aiperf, lm-eval and the like."""
    from abreast.commands.files import import_files

    exits.conclude(import_files(paths, options.invocation(context.params, None)), as_json)


def comment(
    path: Path = typer.Argument(..., metavar="RESULT"),
    pull: int | None = option("N", "The pull request's number."),
    commit: str | None = option("SHA", "Or the open pull request with this head."),
    key: str = option("NAME", "Comments with other keys are left alone.", default="abreast"),
) -> None:
    """Post a result on a GitHub pull request, or update the comment that is there."""
    from abreast.commands.comment import comment

    comment(path, pull, commit, key)


def list_() -> None:
    """Show the shipped suites, datasets and checks."""
    from abreast.commands.files import list_shipped

    list_shipped()


@options.taking({name: options.WORKLOAD[name] for name in ("prompt_column", "drop", "assignments")})
def dataset(
    context: typer.Context,
    path: str = typer.Argument(..., help="A dataset file, or a shipped dataset's name."),
    as_json: bool = typer.Option(False, "--json", help="Print the same as JSON."),
) -> None:
    """Show a dataset's format, its lengths, its first rows, and what is left unused."""
    from abreast.commands.files import show_dataset

    show_dataset(path, options.settings_from(context.params), as_json)


def cache(
    prune: bool = typer.Option(False, "--prune", help="Remove what no run is using."),
    unused_for: float = option("DAYS", "Only what has not been used for so long.", default=0),
) -> None:
    """List or prune the cached environments, builds and weights."""
    from abreast.commands.files import list_cache

    list_cache(prune, unused_for)


def _format(format: str | None, output: Path | None, valid: Sequence[str]) -> str:
    format = format or BY_EXTENSION.get(output.suffix.lower() if output else "", "markdown")
    if format not in valid:
        raise BadInput(f"Unknown --format {format!r}; {suggest(format, valid)}")
    return format


COMMANDS: list[options.Command] = [compare, run, check, bisect, history, calibrate, report, comment]
COMMANDS += [share, import_, list_, dataset, cache, doctor]
