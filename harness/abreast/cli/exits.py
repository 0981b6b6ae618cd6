"""How a command ends: a sentence for any failure, and an exit code of 1 only for a regression."""

import errno
import io
import json
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from typer.core import TyperGroup

from abreast.errors import AbreastError, BadInput, explained
from abreast.system.text import printable

if TYPE_CHECKING:
    from abreast.results.result import Result


def conclude(result: "Result", as_json: bool) -> NoReturn:
    """Exits with the verdict's code."""
    from abreast.gate.decision import exit_code
    from abreast.results.sharing import for_reports

    if as_json:
        print(json.dumps(for_reports(result).summary.model_dump(), indent=2))
    raise typer.Exit(exit_code(result.summary))


class Sentences(TyperGroup):
    """Around every command. With --json, a failure still prints a summary."""

    def invoke(self, ctx: Any) -> Any:
        as_json = "--json" in ctx.args
        try:
            for argument in ctx.args:
                if any("\ud800" <= character <= "\udfff" for character in argument):
                    raise BadInput(f"The argument {argument} is not UTF-8; rename or retype it.")
            return super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as failure:
            if hasattr(failure, "exit_code") and not isinstance(failure, AbreastError):
                raise  # typer's own: an exit, or a mistake in usage
            error = explained(failure)
        if as_json:
            empty = {"verdict": "error", "metrics": [], "checks": [], "warnings": [str(error)]}
            print(json.dumps(empty | error.figures, indent=2))
        print(f"error: {printable(str(error))}", file=sys.stderr)
        if error.log:
            print(f"log: {printable(str(error.log))}", file=sys.stderr)
        raise typer.Exit(error.exit_code)


class _Unread(io.FileIO):
    """A stream whose reader may leave, as `head` does. The work and its verdict go on."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or 0
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # the latter of a closed terminal
                raise
            return len(data)


def outlive_readers() -> None:
    """Replaces standard output and error with streams that no reader or character can break."""
    for name in ("stdout", "stderr"):
        old = getattr(sys, name) or open(os.devnull, "w")  # noqa: PTH123, SIM115
        buffer = io.BufferedWriter(_Unread(os.dup(old.fileno()), "w"))
        new = io.TextIOWrapper(buffer, old.encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, new)
