"""Folders that are made once and then shared, by runs that may overlap."""

import fcntl
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from abreast.system.paths import cache_dir

_READY = ".ready"  # holds the label, and is touched at each use
_in_use: dict[Path, TextIO] = {}  # locked until this process ends


class Entry(NamedTuple):
    folder: Path
    label: str
    used: float  # Unix time

    def size(self) -> int:
        """Files that are hard links count in each folder that has them."""
        return sum(path.lstat().st_size for path in self.folder.rglob("*"))


def made_once(kind: str, name: str, fill: Callable[[Path], None], label: str = "") -> Path:
    """Filled where it will stay, since a virtual environment cannot be moved."""
    folder = cache_dir() / kind / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder not in _in_use:
        _in_use[folder] = _lock_file(folder, "use")
        fcntl.flock(_in_use[folder], fcntl.LOCK_SH)
    with _lock_file(folder, "make") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / _READY).exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a killed run left
            folder.mkdir()
            try:
                fill(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        (folder / _READY).write_text(label or name)
    return folder


def entries() -> Iterator[Entry]:
    for lock in sorted(cache_dir().glob("*/.*.make")):
        if (folder := lock.with_name(lock.stem[1:])).is_dir():
            ready = folder / _READY
            label = ready.read_text() if ready.exists() else "(unfinished)"
            yield Entry(folder, label, (ready if ready.exists() else folder).stat().st_mtime)


def remove(entry: Entry) -> bool:
    """Unless a run is using it."""
    with _lock_file(entry.folder, "use") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        (entry.folder / _READY).unlink(missing_ok=True)
        shutil.rmtree(entry.folder)
    return True


def _lock_file(folder: Path, purpose: str) -> TextIO:
    return folder.with_name(f".{folder.name}.{purpose}").open("w")
