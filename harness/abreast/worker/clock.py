"""A trial's clock: the wall's, or one that runs only during this engine's turns."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .device import Devices

# How far a trial has come: its tokens, then the steps since the last one (chunks of a prompt),
# then the layers that the current step has begun.
Position = tuple[int, int, int]
START: Position = (0, 0, 0)


class Clock:
    def __init__(self) -> None:
        self._zero = time.perf_counter_ns()

    def now(self) -> int:
        """Returns the nanoseconds since the trial began."""
        return time.perf_counter_ns() - self._zero

    def between_steps(self, position: Position) -> None:
        """Waits out the other side's turn, if this one's is over."""

    def between_layers(self, position: Position) -> None:
        """Likewise, inside a step."""


class TurnClock(Clock):
    """`hand_over` freezes this process, and returns the terms of its next turn."""

    def __init__(self, devices: Devices, hand_over: Callable[[Position], dict[str, Any]]) -> None:
        self._devices, self._hand_over = devices, hand_over
        self._wait(START, 0)

    def between_steps(self, position: Position) -> None:
        self._end_turn(position, self._until_ns)

    def between_layers(self, position: Position) -> None:
        self._end_turn(position, self._inside_until_ns)

    def _end_turn(self, position: Position, until_ns: int) -> None:
        if self.now() < until_ns or position < self._until_position:
            return
        # Kernels that are still queued would run in the other side's turn, and on its clock.
        self._devices.synchronize()
        self._wait(position, self.now())

    def _wait(self, position: Position, elapsed: int) -> None:
        turn = self._hand_over(position)
        # From when the harness woke us: other threads may get to work before this one does.
        self._zero = turn["woken_ns"] - elapsed
        self._until_ns = elapsed + turn["slice_ns"]
        self._inside_until_ns = elapsed + turn["inside_ns"]
        self._until_position = tuple(turn["position"])


def own_time_s() -> float:
    """Returns a clock that stands while this thread waits for a core, as beside another start."""
    waited_ns = 0
    with suppress(OSError):
        waited_ns = int(Path("/proc/thread-self/schedstat").read_text().split()[1])
    return (time.perf_counter_ns() - waited_ns) / 1e9


@contextmanager
def on_core(core: int | None) -> Iterator[None]:
    """Binds this thread to a core meanwhile, unless it has bound itself elsewhere."""
    allowed = set() if core is None else os.sched_getaffinity(0)
    if core not in allowed:
        yield
        return
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
