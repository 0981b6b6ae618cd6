"""The commands that start no engine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option
from abreast.errors import BadInput, suggest
from abreast.report import BY_EXTENSION, FORMATS

_HISTORY_FORMATS = ("markdown", "html", "json")


def report(
    paths: Annotated[list[Path], typer.Argument(metavar="RESULT...", help="Result files.")],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(FORMATS), help="Default: by --output's extension, else markdown."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Default: standard output. Markdown gets its plot beside it."
        ),
    ] = None,
) -> None:
    """Render stored results as Markdown, HTML, CSV, JSON, JUnit XML or `vllm bench` JSON."""
    from abreast.commands.files import deliver
    from abreast.results import store

    format = _format(format, output, FORMATS)
    deliver([store.load(path) for path in paths], format, output)


def history(
    folder: Annotated[Path, typer.Argument(help="Searched for results.")] = Path("results"),
    since: Annotated[str | None, option("DATE", "Leave out earlier results.")] = None,
    format: Annotated[
        str | None,
        option("|".join(_HISTORY_FORMATS), "Default: by --output's extension, else a table."),
    ] = None,
    output: Annotated[Path | None, option("PATH", "Default: standard output.")] = None,
    as_json: options.Json = False,
) -> None:
    """Trends, change points and chained speed-ups. Exit 1 if small slowdowns have added up."""
    from abreast.commands.files import deliver, history

    chosen = _format("json" if as_json else format, output, _HISTORY_FORMATS)
    found = history(folder, since)
    deliver([found], chosen if format or output or as_json else None, output)
    raise typer.Exit(int(found.verdict == "regression"))


def import_(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="The first is the baseline.")
    ],
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Turn the JSON of `vllm bench` or pytest-benchmark into a result."""
    from abreast.commands.files import import_files

    exits.conclude(import_files(paths, options.invocation(context.params, None)), as_json)


def comment(
    path: Annotated[Path, typer.Argument(metavar="RESULT")],
    pull: Annotated[int | None, option("N", "The pull request's number.")] = None,
    commit: Annotated[str | None, option("SHA", "Or the open pull request with this head.")] = None,
    key: Annotated[str, option("NAME", "Comments with other keys are left alone.")] = "abreast",
) -> None:
    """Post a result on a GitHub pull request, or update the comment that is there."""
    from abreast.commands.comment import comment

    comment(path, pull, commit, key)


def list_() -> None:
    """Show the shipped suites, datasets and checks."""
    from abreast.commands.files import list_shipped

    list_shipped()


def dataset(
    path: Annotated[str, typer.Argument(help="A dataset file, or a shipped dataset's name.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the same as JSON.")] = False,
) -> None:
    """Show a dataset's format, its requests and the rows skipped."""
    from abreast.commands.files import show_dataset

    show_dataset(path, as_json)


def cache(
    prune: Annotated[bool, typer.Option("--prune", help="Remove what no run is using.")] = False,
    unused_for: Annotated[float, option("DAYS", "Only what has not been used for so long.")] = 0,
) -> None:
    """List or prune the cached environments and LlamaGen weights."""
    from abreast.commands.files import list_cache

    list_cache(prune, unused_for)


def _format(format: str | None, output: Path | None, valid: Sequence[str]) -> str:
    format = format or BY_EXTENSION.get(output.suffix.lower() if output else "", "markdown")
    if format not in valid:
        raise BadInput(f"Unknown --format {format!r}; {suggest(format, valid)}")
    return format
