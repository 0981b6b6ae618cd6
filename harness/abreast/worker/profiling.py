"""Where an untimed pass spends its time: torch's operators, and Python's functions."""

import cProfile
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
# Their time is the other side's turn.
_WAITING = {str(_HERE / "serve.py"), str(_HERE / "clock.py")}


def trace(run: Callable[[], object], path: str) -> Any:
    """Runs under torch's profiler, saves the trace, and returns the profiler."""
    import torch.profiler

    with torch.profiler.profile() as profiler:
        run()
    profiler.export_chrome_trace(path)
    return profiler


def own_times(run: Callable[[], object], path: str) -> dict[str, dict[str, float]]:
    """Returns seconds by kind and name, callees left out. A torch trace goes to `path`."""
    # Without built-ins, the time in native code goes to the function that called it.
    python = cProfile.Profile(builtins=False)
    operators = {}
    if "torch" in sys.modules:
        for event in trace(lambda: python.runcall(run), path).key_averages():
            operators[event.key] = (event.self_device_time_total or event.self_cpu_time_total) / 1e6
    else:
        python.runcall(run)
    functions = {name: seconds for name, (_, seconds) in functions_of(python).items()}
    return {"operator": operators, "function": functions}


def functions_of(python: cProfile.Profile) -> dict[str, tuple[int, float]]:
    """Returns the calls and the own seconds of each function, by its file and name."""
    functions: dict[str, tuple[int, float]] = {}
    for entry in python.getstats():
        code = entry.code
        if isinstance(code, str) or code.co_filename in _WAITING or _is_socket(code.co_filename):
            continue
        # No line number and no environment's path, so that two versions' names match.
        file = "/".join(Path(code.co_filename).parts[-2:])
        name = f"{file}:{getattr(code, 'co_qualname', code.co_name)}"
        calls, seconds = functions.get(name, (0, 0))
        functions[name] = calls + entry.callcount, seconds + entry.inlinetime
    return functions


def _is_socket(file: str) -> bool:
    return file == sys.modules["socket"].__file__
