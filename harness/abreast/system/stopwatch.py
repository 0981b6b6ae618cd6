"""A clock for budgets, which stands still while the harness is suspended, as by Ctrl-Z."""

import time


class _Stopwatch:
    def __init__(self) -> None:
        self._read_at, self._suspended_s = time.perf_counter(), 0.0

    def awake_s(self) -> float:
        """Returns seconds from any origin."""
        self._read_at = time.perf_counter()
        return self._read_at - self._suspended_s

    def on_continue(self, *_: object) -> None:
        """Handles SIGCONT. A stop cannot be caught, so it counts from the last reading."""
        now = time.perf_counter()
        self._read_at, self._suspended_s = now, self._suspended_s + now - self._read_at


_STOPWATCH = _Stopwatch()
awake_s, on_continue = _STOPWATCH.awake_s, _STOPWATCH.on_continue
