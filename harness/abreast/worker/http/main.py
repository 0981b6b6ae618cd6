"""The script that starts a server in its own environment: `python main.py MODULE ARGUMENT...`.

multiprocessing imports it again in each process that the server spawns, so all of them are traced.
"""

import ctypes
import importlib.metadata
import json
import mmap
import multiprocessing.context
import os
import runpy
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any

TRACE_VARIABLE = "ABREAST_TRACE"  # names the file of a SharedTrace
FORK_VARIABLE = "ABREAST_FORK"  # if it is set, what the server would spawn is forked
SAMPLER_VARIABLE = "ABREAST_SAMPLER"  # holds the `sampler` of a Setup
_SET_PTRACER = 0x59616D61
MOST_LINES = 2**16  # in a traced file


def _trace(path: str) -> None:
    with Path(path).open("r+b") as file:
        head, marks = file.readline(), mmap.mmap(file.fileno(), 0)
    starts = {name: len(head) + i * MOST_LINES for i, name in enumerate(json.loads(head))}

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and frame.f_lineno < MOST_LINES:
            marks[starts[frame.f_code.co_filename] + frame.f_lineno] = 1
        return on_line

    def on_call(frame: FrameType, *_: object) -> Any:
        return on_line if frame.f_code.co_filename in starts else None

    threading.settrace(on_call)
    sys.settrace(on_call)


def admit_sampler() -> None:
    """On many systems, only a process's ancestors may read its memory unless it says otherwise."""
    if sys.platform == "linux" and (pid := os.environ.get(SAMPLER_VARIABLE)):
        ctypes.CDLL(None).prctl(_SET_PTRACER, int(pid))


def _find_cpu_build(package: str) -> None:
    """vLLM's command looks up its own version, and the community's wheel has another name."""
    version = importlib.metadata.version
    if any(importlib.metadata.distributions(name=f"{package}-cpu")):
        ours = version(f"{package}-cpu") + "+cpu"
        vars(importlib.metadata)["version"] = lambda n: ours if n == package else version(n)


if __name__ in ("__main__", "__mp_main__"):
    admit_sampler()
    if TRACE_VARIABLE in os.environ:
        _trace(os.environ[TRACE_VARIABLE])
if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    _find_cpu_build((module := sys.argv.pop(1)).partition(".")[0])
    if FORK_VARIABLE in os.environ:  # vLLM on a CPU spawns, whatever it is told
        methods = vars(multiprocessing.context)["_concrete_contexts"]
        methods["spawn"] = methods["fork"]
    runpy.run_module(module, run_name="__main__")
