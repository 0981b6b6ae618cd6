"""What an untimed pass does: which lines of some files it runs, and how much work it is.

coverage.py need not be in a target's environment, and Python 3.11 has no `sys.monitoring`.
"""

import cProfile
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from .profiling import functions_of

_SYNCS = ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize")


class LineTracer:
    """From when it is made, it notes the lines of these files that any new thread or this runs."""

    def __init__(self, files: Iterable[str]) -> None:
        self._seen = seen = {file: set[int]() for file in files}

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                seen[frame.f_code.co_filename].add(frame.f_lineno)
            return on_line

        def on_call(frame: FrameType, *_: object) -> Any:
            return on_line if frame.f_code.co_filename in seen else None

        self._on_call = on_call
        if seen:
            threading.settrace(on_call)
            sys.settrace(on_call)

    def take(self) -> dict[str, Any]:
        """Returns the lines since the last call, and whether something has displaced the tracer."""
        lines = {file: sorted(seen) for file, seen in self._seen.items() if seen}
        for seen in self._seen.values():
            seen.clear()
        return {"lines": lines, "is_whole": not self._seen or sys.gettrace() is self._on_call}


def count_work(run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Runs a trial. Returns its counts, and the calls and own seconds of each function."""
    # Without built-ins, the time in native code goes to the function that called it.
    python, counts = cProfile.Profile(builtins=False), Counter[str]()
    if torch := sys.modules.get("torch"):
        with torch.profiler.profile(profile_memory=True) as profiler:
            trial = python.runcall(run)
        # The raw events: building the profiler's own tree would take longer than the pass.
        counts = _of_events(profiler.profiler.kineto_results.events())
    else:
        trial = python.runcall(run)
    functions = functions_of(python)
    counts["python_calls"] = sum(calls for calls, _ in functions.values())
    return {"counts": trial["counters"] | +counts, "functions": functions}


def _of_events(events: Iterable[Any]) -> Counter[str]:
    counts = Counter[str]()
    for event in events:
        name = event.name()
        counts["operator_calls"] += "::" in name
        counts["allocated_bytes"] += max(0, event.nbytes()) if name == "[memory]" else 0
        counts["syncs"] += name in _SYNCS
        counts["graph_launches"] += name == "cudaGraphLaunch"
    return counts
