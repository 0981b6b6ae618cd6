"""A progress bar with the time left, or a line at a time where there is no terminal."""

import time
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column

from abreast.report import verdict
from abreast.report.text import metric_title, number, signed
from abreast.results.records import Block, Record, Trial
from abreast.results.schema import Result
from abreast.system.text import printable

_REDRAW_EVERY_S = 0.5
_Self = TypeVar("_Self", bound="Bar")


class Bar:
    """Redrawn only when told of progress: a ticking thread would take time from the engines."""

    def __init__(self, out: Console, total: float) -> None:
        self._out, self._total = out, total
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
        self._task = self._bar.add_task("", total=total, left="")

    def __enter__(self: _Self) -> _Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._out.is_terminal:
            self._bar.stop()

    def show(self, activity: str) -> None:
        self._began = time.perf_counter()
        self._bar.update(self._task, description=printable(activity), refresh=True)

    def announce(self, activity: str) -> None:
        self.show(activity)
        if not self._out.is_terminal:
            self._out.print(printable(activity))

    def count(self, done: float, left: str = "") -> None:
        self._bar.update(self._task, completed=done, left=left, refresh=True)


class ProgressBar(Bar):
    """Counts a run's tokens."""

    def __init__(self, out: Console, tokens: int, budget_s: float | None) -> None:
        super().__init__(out, tokens)
        self._budget_s = budget_s
        self._tokens, self._seconds = 0, 0.0  # of finished trials

    def advance(self, tokens: int) -> None:
        done = self._tokens + tokens
        self.count(done, self._left(done, self._seconds + time.perf_counter() - self._began))

    def finished(self, trial: Trial) -> None:
        self._tokens += sum(output.count for output in trial.outputs)
        self._seconds += trial.duration_s
        left = self._left(self._tokens, self._seconds)
        self._bar.update(self._task, completed=self._tokens, left=left)
        if not self._out.is_terminal:
            speed = number(trial.metrics["output_throughput"])
            self._out.print(f"  {speed} tok/s; {self._tokens / self._total:.0%} done, {left}")

    def _left(self, tokens: int, seconds: float) -> str:
        left = seconds * max(0, self._total - tokens) / max(1, tokens)
        if self._budget_s:
            left = min(left, max(0, self._budget_s - seconds))
        return f"{timedelta(seconds=round(left))} left"


class BudgetBar(Bar):
    """Counts a comparison's budget, and prints the estimate as each block ends."""

    def __init__(self, out: Console, result: Result, budget_s: float) -> None:
        super().__init__(out, budget_s)
        self._result = result
        self._spent = self._drawn_at = 0.0

    def added(self, record: Record) -> None:
        now = time.perf_counter()
        if isinstance(record, Trial) and now - self._drawn_at > _REDRAW_EVERY_S:
            self._drawn_at = now
            spent = min(self._total, self._spent + now - self._began)
            self.count(spent, f"at most {timedelta(seconds=round(self._total - spent))} left")
        elif isinstance(record, Block):
            self._spent += record.duration_s
            for metric in self._result.summary.metrics:
                if metric.gated and metric.case == record.case:
                    change = signed(verdict.change(metric, metric.speedup or 1))
                    bounds = f" ({verdict.bounds(metric)})" if metric.interval else ""
                    self._out.print(f"  {metric_title(metric.name)} {change}{bounds}")
