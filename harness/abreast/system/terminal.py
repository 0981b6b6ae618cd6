"""Consoles, and a progress bar that prints a line at a time where there is no terminal."""

import sys
import time
from typing import TypeVar

import rich.progress
import rich.table
from rich.console import Console

from abreast.system.text import printable

_Self = TypeVar("_Self", bound="Progress")


def console(*, stderr: bool = False) -> Console:
    """Returns a console that prints users' text as text. A pipe has no width to wrap at."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 400
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


class Progress:
    """Redrawn only when told of progress: a ticking thread would take time from the engines."""

    def __init__(self, out: Console | None = None, total: float = 0) -> None:
        """With no console, it shows nothing."""
        self._out, self._total = out or Console(quiet=True, force_terminal=False), total
        self._began = time.perf_counter()
        narrow = rich.table.Column(max_width=40)
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False, table_column=narrow),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TextColumn("{task.fields[left]}"),
            console=self._out,
            auto_refresh=False,
            transient=True,
            disable=not self._out.is_terminal,
        )
        self._task = self._bar.add_task("", total=total, left="")

    def __enter__(self: _Self) -> _Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._out.is_terminal:
            self._bar.stop()

    def announce(self, activity: str) -> None:
        """Says what is being done now."""
        self._began = time.perf_counter()
        self._bar.update(self._task, description=printable(activity), refresh=True)
        if not self._out.is_terminal:
            self._out.print(printable(activity))

    def count(self, done: float, left: str = "") -> None:
        """Moves the bar, and puts `left` beside it."""
        self._bar.update(self._task, completed=done, left=left, refresh=True)

    def begin_round(self, name: str) -> None:
        """Takes note that a round begins, for a bar with few enough to name."""

    def advance(self, tokens: int) -> None:
        """Takes note of the running trial's tokens so far, for a bar that counts them."""
