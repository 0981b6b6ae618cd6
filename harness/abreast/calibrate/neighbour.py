"""A busy process beside the engines, as on a shared runner."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# One core, a fifth of the time, in bursts of 0.1 s on average. It ends when its input does.
_BURSTS = """
import random, select, sys, time
while not select.select([sys.stdin], [], [], random.expovariate(1 / 0.4))[0]:
    end = time.monotonic() + min(random.expovariate(1 / 0.1), 2)
    while time.monotonic() < end:
        pass
"""


@contextmanager
def busy_neighbour() -> Iterator[int]:
    command = [sys.executable, "-I", "-c", _BURSTS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process.pid
        finally:
            process.kill()
