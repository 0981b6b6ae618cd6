"""A progress bar with the time left, or a line per trial where there is no terminal."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column

from abreast.measure.records import Trial
from abreast.report.text import number, printable


class ProgressBar:
    """Redrawn only when told of progress: a ticking thread would take time from the engines."""

    def __init__(self, out: Console, tokens: int, budget_s: float | None) -> None:
        self._out, self._total, self._budget_s = out, tokens, budget_s
        self._tokens, self._seconds = 0, 0.0  # of finished trials
        self._began = time.perf_counter()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(max_width=40)),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=out,
            auto_refresh=False,
            transient=True,
            disable=not out.is_terminal,
        )
        self._task = self._bar.add_task("", total=tokens, left="")

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._out.is_terminal:
            self._bar.stop()

    def announce(self, activity: str) -> None:
        self._began = time.perf_counter()
        self._bar.update(self._task, description=printable(activity), refresh=True)
        if not self._out.is_terminal:
            self._out.print(printable(activity))

    def advance(self, tokens: int) -> None:
        done = self._tokens + tokens
        left = self._left(done, self._seconds + time.perf_counter() - self._began)
        self._bar.update(self._task, completed=done, left=left, refresh=True)

    def finished(self, trial: Trial) -> None:
        self._tokens += sum(len(output.token_ids) for output in trial.outputs)
        self._seconds += trial.duration_s
        left = self._left(self._tokens, self._seconds)
        self._bar.update(self._task, completed=self._tokens, left=left)
        if not self._out.is_terminal:
            speed = number(trial.metrics["output_throughput"])
            self._out.print(f"  {speed} tok/s; {self._tokens / self._total:.0%} done, {left}")

    def _left(self, tokens: int, seconds: float) -> str:
        left = seconds * (self._total - tokens) / tokens
        if self._budget_s:
            left = min(left, max(0, self._budget_s - seconds))
        return f"{timedelta(seconds=round(left))} left"
