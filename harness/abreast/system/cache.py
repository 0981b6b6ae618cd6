"""The folders that abreast makes once and keeps, such as environments, builds and models."""

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from abreast.errors import BadInput
from abreast.system.files import write_atomically

LIMIT_VARIABLE, DEFAULT_LIMIT_GB = "ABREAST_CACHE_GB", 50
_READY = ".ready"  # holds the label, and is touched at each use
_SIZES = ".sizes"  # of the files that the folder was made with
_NEARLY_FULL = 2**22  # free bytes
_TRIFLE = 0.002  # of the limit
_unweighed: list[int] = []  # the bytes of the folders made since the limit was last kept
_in_use: dict[Path, TextIO] = {}  # locked until this process ends


class CacheEntry(NamedTuple):
    """One folder of the cache."""

    folder: Path
    label: str
    used: float  # Unix time

    def size(self) -> int:
        """Returns its bytes. Hard links count in each folder that has them."""
        return sum(_sizes_in(self.folder).values())


def cache_dir() -> Path:
    """Returns the folder that holds them all."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abreast"


def made_once(kind: str, name: str, fill: Callable[[Path], None], label: str = "") -> Path:
    """Returns a cached folder, which `fill` makes in place once, however runs overlap.

    A folder that has lost a file, or part of one, is made again.
    """
    folder, limit = cache_dir() / kind / name, _limit()
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder not in _in_use:
        _in_use[folder] = _lock_file(folder, "use")
        fcntl.flock(_in_use[folder], fcntl.LOCK_SH)
    with _lock_file(folder, "make") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_new := not _is_whole(folder):
            _make(folder, fill)
        (folder / _READY).write_text(label or name)
    if is_new:
        _unweighed.append(sum(_sizes_in(folder).values()))
    # Weighing the whole cache takes seconds, and a run may make a hundred small folders.
    if sum(_unweighed) > limit * _TRIFLE:
        _unweighed.clear()
        _keep_under(limit)
    return folder


def cache_entries() -> Iterator[CacheEntry]:
    """Yields each folder of the cache, unfinished ones too."""
    for lock in sorted(cache_dir().glob("*/.*.make")):
        folder = lock.with_name(lock.stem[1:])
        with suppress(FileNotFoundError):  # it has been pruned
            ready = folder / _READY
            label = ready.read_text() if ready.exists() else "(unfinished)"
            yield CacheEntry(folder, label, (ready if ready.exists() else folder).stat().st_mtime)


def prune(entry: CacheEntry) -> bool:
    """Removes a cached folder unless a run is using it, and returns whether it did."""
    with _lock_file(entry.folder, "use") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        (entry.folder / _READY).unlink(missing_ok=True)
        shutil.rmtree(entry.folder, ignore_errors=True)
    return True


def _is_whole(folder: Path) -> bool:
    try:
        # An earlier release kept no sizes, and its folders are taken as they are.
        sizes = json.loads((folder / _SIZES).read_text()) if (folder / _SIZES).exists() else {}
        is_intact = all(os.lstat(f"{folder}/{name}").st_size == n for name, n in sizes.items())
    except (OSError, ValueError):
        return False
    return is_intact and (folder / _READY).exists()


def _make(folder: Path, fill: Callable[[Path], None]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        fill(folder)
        # Python writes its bytecode anew whenever it likes.
        sizes = {name: n for name, n in _sizes_in(folder).items() if "__pycache__" not in name}
        write_atomically(folder / _SIZES, json.dumps(sizes).encode())
    except BaseException as error:
        # Whatever wrote to a full disk fails in words of its own, and may name another file.
        is_full = isinstance(error, Exception) and shutil.disk_usage(folder).free < _NEARLY_FULL
        shutil.rmtree(folder, ignore_errors=True)
        if is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(cache_dir())) from error
        raise


def _sizes_in(folder: Path) -> dict[str, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            with suppress(FileNotFoundError):  # another run may be writing or pruning here
                sizes[path.removeprefix(f"{folder}/")] = os.lstat(path).st_size
    return sizes


def _limit() -> float:
    try:
        return float(os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB) * 1e9
    except ValueError:
        raise BadInput(f"{LIMIT_VARIABLE} is not a number of gigabytes; set it like 50.") from None


def _keep_under(limit: float) -> None:
    """Removes the folders that have lain unused the longest."""
    if shutil.disk_usage(cache_dir()).used <= limit:  # which is quicker to tell
        return
    sizes = {entry: entry.size() for entry in cache_entries()}
    excess = sum(sizes.values()) - limit
    for entry in sorted(sizes, key=lambda entry: entry.used):
        if excess > 0 and prune(entry):
            excess -= sizes[entry]


def _lock_file(folder: Path, purpose: str) -> TextIO:
    return folder.with_name(f".{folder.name}.{purpose}").open("w")
