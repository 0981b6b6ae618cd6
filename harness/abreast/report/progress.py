"""Progress bars that follow a result's records."""

import time
from datetime import timedelta

from rich.console import Console

from abreast.analysis.stopping import rule_of
from abreast.report.text import bounds, change_in, metric_title, number, signed
from abreast.results.records import Block, Record, Trial
from abreast.results.result import Result
from abreast.system.terminal import Progress

_REDRAW_EVERY_S = 0.5


class Bar(Progress):
    """A bar that is shown each record."""

    def added(self, record: Record) -> None:
        """Takes note of a record that the result has just got."""


class CheckBar(Bar):
    """Counts checks."""

    def __init__(self, out: Console, result: Result, checks: int) -> None:
        super().__init__(out, checks)
        self._result = result

    def added(self, record: Record) -> None:
        self.count(len(self._result.findings))


class TokenBar(Bar):
    """Counts a run's tokens."""

    def __init__(self, out: Console, tokens: int, budget_s: float | None) -> None:
        super().__init__(out, tokens)
        self._budget_s = budget_s
        self._tokens, self._seconds = 0, 0.0  # of finished trials

    def begin_round(self, name: str) -> None:
        self.announce(name)

    def advance(self, tokens: int) -> None:
        done = self._tokens + tokens
        self.count(done, self._left(done, self._seconds + time.perf_counter() - self._began))

    def added(self, record: Record) -> None:
        if not isinstance(trial := record, Trial):
            return
        self._tokens += sum(output.count for output in trial.outputs)
        self._seconds, self._began = self._seconds + trial.duration_s, time.perf_counter()
        left = self._left(self._tokens, self._seconds)
        self._bar.update(self._task, completed=self._tokens, left=left)
        if not self._out.is_terminal:
            speed = number(
                trial.metrics.get("output_throughput", trial.metrics["total_token_throughput"])
            )
            self._out.print(f"  {speed} tok/s; {self._tokens / self._total:.0%} done, {left}")

    def _left(self, tokens: int, seconds: float) -> str:
        left = seconds * max(0, self._total - tokens) / max(1, tokens)
        if self._budget_s:
            left = min(left, max(0, self._budget_s - seconds))
        return f"{timedelta(seconds=round(left))} left"


class BudgetBar(Bar):
    """Counts a comparison's budget, and prints the estimate as each block ends."""

    def __init__(self, out: Console, result: Result) -> None:
        super().__init__(out, rule_of(result).budget_s)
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
                    change = signed(change_in(metric))
                    span = f" ({bounds(metric)})" if metric.interval else ""
                    self._out.print(f"  {metric_title(metric.name)} {change}{span}")
