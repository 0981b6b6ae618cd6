"""What an untimed pass does: which lines of some files it runs, and how much work it is.

coverage.py need not be in a target's environment, and Python 3.11 has no `sys.monitoring`.
"""

import cProfile
import json
import mmap
import os
import re
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from types import FrameType
from typing import Any

from .http.main import MOST_LINES, TRACE_VARIABLE
from .profiling import functions_of

IMPORTED = 0
_Tracing = Callable[[FrameType, str, object], Any]
_SYNCS = ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize")


class LineTracer:
    """From when it is made, it notes what any new thread or this one runs of some paths.

    Of a file, those are lines. Of a folder, whose path ends in a slash, they are only the first
    lines of the functions that are entered, with IMPORTED for a module's own code.

    What the functions named as `warm_ups` call in other files is not noted, bar imports. They try
    each feature at every start, and throw the results away.
    """

    def __init__(
        self,
        paths: Sequence[str],
        earlier: "LineTracer | None" = None,
        warm_ups: Collection[str] = (),
    ) -> None:
        """It takes the place of an `earlier` one, and begins with what that saw of these paths."""
        folders = tuple(path for path in paths if path.endswith("/"))
        seen = {path: set[int]() for path in paths if path not in folders}
        entered = defaultdict[str, set[int]](set)
        self._seen, self._entered = seen, entered
        if earlier:
            seen |= {file: lines for file, lines in earlier._seen.items() if file in seen}
            entered |= {f: lines for f, lines in earlier._entered.items() if f.startswith(folders)}

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                seen[frame.f_code.co_filename].add(frame.f_lineno)
            return on_line

        def on_call(frame: FrameType, *_: object) -> Any:
            code = frame.f_code
            if folders and code.co_filename.startswith(folders):
                first = IMPORTED if code.co_name == "<module>" else code.co_firstlineno
                entered[code.co_filename].add(first)
            return on_line if code.co_filename in seen else None

        traced = _outside_of(warm_ups, on_call) if warm_ups else on_call
        self._on_call = traced if paths else None
        if paths or earlier:
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def take(self) -> dict[str, Any]:
        """Returns the lines since the last call, and whether something has displaced the tracer."""
        found = self._seen | self._entered
        lines = {file: sorted(seen) for file, seen in found.items() if seen}
        for seen in found.values():
            seen.clear()
        return {"lines": lines, "is_whole": not self._on_call or sys.gettrace() is self._on_call}


def _outside_of(warm_ups: Collection[str], on_call: _Tracing) -> _Tracing:
    within: list[str | None] = []  # the file of each warm-up under way, or None for an import

    def until_return(on_line: _Tracing | None) -> _Tracing:
        def on_event(frame: FrameType, event: str, _: object) -> Any:
            if event == "return":
                within.pop()
            elif on_line:
                on_line(frame, event, None)
            return on_event

        return on_event

    def unless_warming_up(frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        is_import = within and code.co_name == "<module>"
        if is_import or code.co_name in warm_ups:
            within.append(None if is_import else code.co_filename)
            return until_return(on_call(frame, event, None))
        is_ignored = within and within[-1] not in (None, code.co_filename)
        return None if is_ignored else on_call(frame, event, None)

    return unless_warming_up


class SharedTrace:
    """As LineTracer, of all the processes of a server that is started later.

    They share a file with a byte for each line, which http/main.py sets as the line runs.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self._files, head = files, json.dumps(list(files)).encode() + b"\n"
        if files:
            self._file, self._start = tempfile.TemporaryFile(buffering=0), len(head)  # noqa: SIM115
            self._file.write(head)
            self._file.truncate(len(head) + len(files) * MOST_LINES)
            self._marks = mmap.mmap(self._file.fileno(), 0)
            os.environ[TRACE_VARIABLE] = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def take(self) -> dict[str, Any]:
        """Returns the lines since the last call."""
        lines: dict[str, list[int]] = {}
        for index, file in enumerate(self._files):
            start = self._start + index * MOST_LINES
            for mark in re.finditer(b"\1", self._marks[start : start + MOST_LINES]):
                lines.setdefault(file, []).append(mark.start())
                self._marks[start + mark.start()] = 0
        return {"lines": lines, "is_whole": True}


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
