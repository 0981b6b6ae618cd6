"""How much more of the host's memory an engine holds after a pass than after the one before."""

import gc
import os
from contextlib import suppress
from pathlib import Path

from . import device


class Growth:
    """Both ends of a span are at the same point of a pass, so the worker's own data cancels."""

    def __init__(self) -> None:
        self._held = 0

    def since_last(self) -> int:
        """Returns it in bytes, over all the processes of the worker's group."""
        gc.collect()
        device.release_free_heap()
        before, self._held = self._held, sum(map(_held_by, Path("/proc").glob("[0-9]*")))
        return self._held - before


def _held_by(process: Path) -> int:
    with suppress(OSError):  # it has ended
        if os.getpgid(int(process.name)) == os.getpgrp():
            return device.status_bytes(process, "RssAnon") or 0
    return 0
