"""A process's output on its way to a log, which no private value reaches."""

import contextlib
import os
import select
import threading
from pathlib import Path

from abreast.private.vault import hidden

_LONGEST_LINE, _LONGEST_SECRET = 2**20, 2**16


class LogPipe:
    """Appends whatever is written to `inlet` to a file, by whole lines and without secrets.

    Only this process writes the file, so nothing is left to clean if it is killed.
    """

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._outlet, self.inlet = os.pipe()
        os.set_blocking(self._outlet, False)
        self._held = b""  # the start of a line
        self._lock = threading.Lock()
        threading.Thread(target=self._follow, daemon=True).start()

    def catch_up(self, is_over: bool = False) -> None:
        """Returns once the file has all that was written so far. `is_over` ends the last line."""
        with self._lock:
            if not self._file.closed:
                self._copy(is_over)

    def _follow(self) -> None:
        waiting = select.poll()
        waiting.register(self._outlet, select.POLLIN)
        is_open = True
        while is_open and waiting.poll():
            with self._lock:
                is_open = self._copy(is_over=False)
        with self._lock:
            self._file.close()
            os.close(self._outlet)

    def _copy(self, is_over: bool) -> bool:
        """Returns whether anything can still write to the pipe."""
        data = None
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._outlet, _LONGEST_LINE)  # more than a pipe holds
        text = self._held + (data or b"")
        end = len(text) if is_over or data == b"" else max(map(text.rfind, (b"\n", b"\r"))) + 1
        lines, self._held = _without_secrets(text[:end]), text[end:]
        if len(self._held) > _LONGEST_LINE:
            clean = _without_secrets(self._held)
            lines, self._held = lines + clean[:-_LONGEST_SECRET], clean[-_LONGEST_SECRET:]
        with contextlib.suppress(OSError):  # on a full disk, the engine must not block
            self._file.write(lines)
        return data != b""


def _without_secrets(data: bytes) -> bytes:
    return data and hidden(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
