"""A server that the worker starts, in its own process group, to be paused and ended with it."""

import atexit
import ctypes
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from .. import device
from ..engine import BadOption, Exited
from .address import KEY_VARIABLE, Address, is_ready

_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER
_GRACE_S = 4


def free_port() -> int:
    """Returns one that nothing listens at on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


class ServerProcess:
    def __init__(
        self,
        command: Sequence[str],
        address: Address,
        variables: Mapping[str, str] = {},
        ready_at: str = "models",
    ) -> None:
        """Returns once the server answers. Raises Exited if it ends before that."""
        if is_ready(address):
            raise BadOption(f"a server is already at {address.base}; stop it, or leave out command")
        with suppress(AttributeError):  # so that a daemon stays in the tree that the harness stops
            ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1)
        ours = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
        began = time.perf_counter()
        try:
            self._leader = subprocess.Popen(command, env={**variables, **ours})
        except (OSError, ValueError, IndexError) as error:
            raise BadOption(f"its command cannot be run ({error}); correct it") from None
        atexit.register(self._end)
        while not is_ready(address, ready_at):  # the harness bounds the wait
            if (status := self._leader.poll()) is not None:
                raise Exited(status)
            time.sleep(min((time.perf_counter() - began) / 100, 0.05))  # so it is timed to 1%
        self.startup_s = time.perf_counter() - began

    def exit_status(self) -> int | None:
        """Returns how it ended, or None if it is still there after a moment."""
        with suppress(subprocess.TimeoutExpired):
            return self._leader.wait(1)
        return None

    def keep_to_cores(self, threads: int) -> None:
        """Gives us and any front end the first core, and the model the rest, if they are enough.

        A virtual machine's cores differ in speed for seconds at a time. Unbound, the two sides
        settle on different ones, and turns cancel nothing. A thread that is bound stays so.
        """
        first, *rest = cores = sorted(os.sched_getaffinity(0))
        family = psutil.Process().children(recursive=True)
        fronts = (os.getpid(), self._leader.pid if family[1:] else None)
        for process in [psutil.Process(), *family] if threads <= len(rest) else ():
            with suppress(psutil.Error, ProcessLookupError):
                for thread in process.threads():
                    if os.sched_getaffinity(thread.id) == set(cores):
                        os.sched_setaffinity(thread.id, [first] if process.pid in fronts else rest)

    def reset_peak_memory(self) -> None:
        for folder in _folders():
            device.reset_peak_host_memory(folder)

    def peak_memory(self) -> int:
        """Returns the sum of its processes' peaks, in bytes of the host's memory."""
        return sum(filter(None, map(device.high_water_mark, _folders())))

    def _end(self) -> None:
        """A server that is only killed leaves its shared memory and its sockets behind."""
        self._leader.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._leader.wait(_GRACE_S)


def _folders() -> list[Path]:
    return [Path(f"/proc/{child.pid}") for child in psutil.Process().children(recursive=True)]
