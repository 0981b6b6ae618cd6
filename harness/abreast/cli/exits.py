"""Failures as the user meets them: a sentence on standard error, and an exit code."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from abreast.errors import AbreastError, BadInput, Interrupted, MeasurementFailed
from abreast.system.text import printable

if TYPE_CHECKING:
    from abreast.results.schema import Summary


def fail(error: AbreastError) -> NoReturn:
    print(f"error: {printable(str(error))}", file=sys.stderr)
    if error.log:
        print(f"log: {printable(str(error.log))}", file=sys.stderr)
    raise typer.Exit(error.exit_code)


def conclude(
    summary: "Summary", error: AbreastError | None, *, as_json: bool, inconclusive: int = 4
) -> NoReturn:
    if as_json:
        print(json.dumps(summary.model_dump(), indent=2))
    if error:
        fail(error)
    raise typer.Exit({"pass": 0, "regression": 1, "inconclusive": inconclusive}[summary.verdict])


@contextmanager
def sentences(*, summary: bool = False) -> Iterator[None]:
    """With `summary`, a failure still puts a summary on standard output, as --json promises."""
    error: AbreastError
    try:
        for argument in sys.argv:
            if any("\ud800" <= character <= "\udfff" for character in argument):
                raise BadInput(f"The argument {argument} is not UTF-8; rename or retype it.")
        yield
        return
    except AbreastError as failure:
        error = failure
    except KeyboardInterrupt:
        error = Interrupted("Interrupted.")
    except BrokenPipeError:
        raise  # `| head`: typer exits quietly
    except OSError as failure:
        error = MeasurementFailed(
            f"Cannot use {failure.filename or 'a file'} ({failure.strerror}); "
            "check the path, its permissions and the free space."
        )
    if summary:
        empty = {"verdict": "error", "metrics": [], "checks": [], "warnings": [str(error)]}
        print(json.dumps(empty, indent=2))
    fail(error)
