"""How long a comparison goes on: its loop of launches, its budget, and its limit on wall time."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from abreast.analysis.outputs import did_other_work
from abreast.analysis.stopping import rule_of, standings_of
from abreast.errors import BadInput, MeasurementFailed
from abreast.gate.suspects import suspects
from abreast.results.result import Result
from abreast.suite.settings import as_seconds

_CLOSING_S = 8.0  # for Python to have started, and for the reports
_SOON_S = 1e-3  # a timer of 0 would never ring
_LONGEST_ALARM_S = 1e8  # a timer overflows not far beyond


def launches(result: Result, limit: "TimeLimit", first: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yields the cases for one launch after another, until all are settled or the time is spent."""
    for number in limit.launches():
        if not (wanted := list(first) if first and not number else cases_wanted(result)):
            return
        yield wanted


def cases_wanted(result: Result) -> list[str]:
    """Returns the cases of a comparison that need another block, the suspect ones alone if any.

    Outputs that differ do not end the measuring, since their speed is still worth knowing.
    """
    if did_other_work(result.summary.checks):
        return []
    standings = standings_of(result, result.summary)
    if not result.gated_in(result.main):  # one block gives the outputs
        return [name for name, standing in standings.items() if not standing.block_s]
    rule = rule_of(result)
    wanted = rule.wanted(standings)
    return [name for name in suspects(result, rule, standings) if name in wanted] or wanted


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it passes every handler of ordinary failures."""


class TimeLimit:
    """It runs from the moment that it is made. With no text, it never ends."""

    def __init__(self, text: str | None) -> None:
        try:
            self.seconds = None if text is None else as_seconds(text)
        except ValueError as error:
            raise BadInput(f"--time-limit {text!r} {error}.") from None
        self._end = time.monotonic() + (self.seconds or math.inf)

    @property
    def left_s(self) -> float:
        """The seconds until it ends."""
        return self._end - time.monotonic()

    @contextmanager
    def enforced(self, closings: int = 1) -> Iterator[None]:
        """Raises OutOfTime inside, early enough for so many times the work of closing."""
        if self.seconds is None:
            yield
            return
        if threading.current_thread() is not threading.main_thread():
            raise BadInput("A time limit needs the main thread; call abreast from there.")
        left_s = max(self._left_before(closings), _SOON_S)
        handler, timer = signal.signal(signal.SIGALRM, _ring), signal.getitimer(signal.ITIMER_REAL)
        report = sys.unraisablehook

        def ring_again(lost: "sys.UnraisableHookArgs") -> None:
            # Python drops whatever is raised inside a finaliser.
            if lost.exc_type is OutOfTime:
                signal.setitimer(signal.ITIMER_REAL, _SOON_S)
            else:
                report(lost)

        try:
            sys.unraisablehook = ring_again
            signal.setitimer(signal.ITIMER_REAL, min(left_s, _LONGEST_ALARM_S))
            yield
        finally:
            sys.unraisablehook = report
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)

    @contextmanager
    def before_measuring(self) -> Iterator[None]:
        """Raises MeasurementFailed if it ends inside."""
        try:
            with self.enforced():
                yield
        except OutOfTime:
            raise MeasurementFailed(
                "The time limit ended before anything was measured; raise --time-limit. What has "
                "been installed, built or fetched is cached."
            ) from None

    def launches(self) -> Iterator[int]:
        """Counts launches for as long as another, as short as any so far, would end in time."""
        took_s: list[float] = []
        while min(took_s, default=0) < self._left_before(2):
            began = time.monotonic()
            yield len(took_s)
            took_s.append(time.monotonic() - began)

    def _left_before(self, closings: int) -> float:
        return self.left_s - closings * min(_CLOSING_S, (self.seconds or 0) / 10)


def _ring(*_: object) -> None:
    raise OutOfTime
