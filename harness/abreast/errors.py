"""Failures that reach the user as a sentence and an exit code."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class AbreastError(Exception):
    exit_code = 3

    def __init__(self, message: str, log: Path | None = None) -> None:
        super().__init__(message)
        self.log = log


class BadInput(AbreastError):
    exit_code = 2


class ModelUnfit(BadInput):
    """The model cannot be had or cannot take the workload, whichever target runs it."""


class Unsupported(BadInput):
    """Raised by requests that a server turns out not to take."""


class MeasurementFailed(AbreastError):
    exit_code = 3


class OutOfMemory(MeasurementFailed):
    pass


class Crashed(MeasurementFailed):
    def __init__(self, message: str, log: Path, cause: str) -> None:
        super().__init__(message, log)
        self.cause = cause


class Interrupted(AbreastError):
    exit_code = 130


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: the nearest valid one, or the choices."""
    choices = sorted(valid)
    if close := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"did you mean {close[0]!r}?"
    if len(choices) <= 16:
        return f"choose from {', '.join(choices)}."
    nearest = difflib.get_close_matches(name.lower(), choices, n=3, cutoff=0)
    return f"the nearest valid names are {', '.join(nearest)}."


def first_sentence(error: BaseException) -> str:
    """Of a library's error, which often goes on with advice that does not apply."""
    return one_line(str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__, 120)


def one_line(text: object, limit: int = 300) -> str:
    """Another program's message, cut to fit inside one of our sentences."""
    line = " ".join(str(text).split()).rstrip(".")
    return line if len(line) <= limit else line[:limit] + "..."
