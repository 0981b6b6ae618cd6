"""Failures that reach the user as a sentence and an exit code."""

import contextlib
import difflib
import errno
import os
import re
import tempfile
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from abreast.private.vault import hidden


class AbreastError(Exception):
    """The message is one sentence, with the cause and the fix."""

    exit_code = 3
    logged: Sequence[str] = ()  # the exceptions in an engine's log, which are never shown
    result: Any = None  # what had been recorded by then, if anything

    def __init__(self, message: str, log: Path | None = None) -> None:
        super().__init__(message)
        self.log = log
        self.figures: dict[str, Any] = {}  # what `--json` prints of that


class BadInput(AbreastError):
    """The user has to change the command, a file or an option."""

    exit_code = 2


class ModelUnfit(BadInput):
    """The model cannot be had or cannot take the workload, whichever target runs it."""


class Refused(BadInput):
    """An engine does not take its options, or these requests."""


class NotInstalled(Refused):
    """An engine's environment lacks a module."""


class Unsupported(Refused):
    """Raised by requests that a server turns out not to take."""


class MeasurementFailed(AbreastError):
    """An engine, a server or the machine failed."""


class EngineFailed(MeasurementFailed):
    """An engine crashed, hung or took too much memory."""


class OutOfMemory(EngineFailed):
    """An engine found no room, and may find it alone."""


class Crashed(EngineFailed):
    """An engine raised an exception or died. `cause` is the short form, for a check's detail."""

    def __init__(self, message: str, log: Path, cause: str, way: Iterable[str] = ()) -> None:
        """`way` tells it from other crashes, and is never shown."""
        super().__init__(message, log)
        self.cause = cause
        # Without ids and addresses.
        self.way = tuple(re.sub(r"-?(0x)?[\da-f]*\d[\da-f]*", "", each) for each in way or [cause])


class Interrupted(AbreastError):
    """Ctrl-C, SIGTERM or SIGHUP."""

    exit_code = 130


CANNOT_RUN = (EngineFailed, Refused)  # what may be one side's doing, and not the harness's


def explained(error: BaseException) -> AbreastError:
    """Returns any exception as a sentence. None has exit code 1, which means a regression."""
    if isinstance(error, AbreastError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Interrupted("Interrupted.")
    if isinstance(error, OSError):
        cause = f"Cannot use {error.filename or 'a file'} ({error.strerror or error})"
        return MeasurementFailed(f"{cause}; {_cure(error)}.")
    log = None
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(prefix="abreast-", suffix=".log", delete=False) as file:
            file.write(hidden("".join(traceback.format_exception(error))).encode(errors="replace"))
        log = Path(file.name)
    cause = f"{type(error).__name__}: {first_sentence(error)}"
    return AbreastError(
        f"Stopped by a fault of abreast's own ({cause}); report it with the log.", log
    )


def _cure(error: OSError) -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    is_cached = Path(str(error.filename)).is_relative_to(cache)
    elsewhere = "set XDG_CACHE_HOME to another folder" if is_cached else "choose another --output"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"free some space on that disk, or {elsewhere}"
    if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR) and is_cached:
        return f"abreast keeps its cache there, so {elsewhere}"
    return "check the path and its permissions"


def suggest(name: str, valid: Iterable[str]) -> str:
    """Returns the end of a sentence about an unknown name: the nearest one, or the choices."""
    choices = sorted(valid)
    lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(name.lower(), lower, n=1):
        return f"did you mean {lower[close[0]]!r}?"
    if len(choices) <= 16:
        return f"choose from {', '.join(choices)}."
    nearest = difflib.get_close_matches(name.lower(), choices, n=3, cutoff=0)
    return f"the nearest valid names are {', '.join(nearest)}."


def first_sentence(error: BaseException) -> str:
    """Returns the start of a library's error, whose further advice seldom applies."""
    return one_line(str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__, 120)


def one_line(text: object, limit: int = 300) -> str:
    """Returns another program's message without secrets, cut to fit one of our sentences."""
    line = " ".join(hidden(str(text)).split()).rstrip(".")
    return line if len(line) <= limit else line[:limit] + "..."
