"""Where abreast's own files are, shipped or cached, and how paths are read and shown."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the shipped files inside the package; a checkout has them at its top level.
_SHIPPED = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parents[1]


def shipped_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / "suites").glob("*.toml"))}


def micro_folder() -> Path:
    return _SHIPPED / "suites" / "micro"


def shipped_datasets() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / "datasets").glob("*.jsonl"))}


def shipped_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / "datasets" / "tasks").glob("*.jsonl"))}


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abreast"


def site_packages(environment: Path) -> Path:
    """Returns the folder of a virtual environment's packages."""
    return next(environment.glob("lib/python*/site-packages"))


def user_path(text: str) -> Path:
    """Expands a `~`, which shells leave alone after `@` or `=`, and TOML always does."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on "~nobody"


def portable(path: str | Path) -> str:
    """Spells a path from the current or home folder, since results get pasted in public."""
    absolute = Path(path).absolute()
    for base, prefix in ((Path.cwd(), ""), (Path.home(), "~/")):
        if absolute.is_relative_to(base):
            return prefix + str(absolute.relative_to(base))
    return str(absolute)


def names_a_file(side: str) -> bool:
    """Returns whether a word is a file, where a target may stand too."""
    named_like_one = side.lower().endswith((".json", ".jsonl", ".gz")) and not {
        "@",
        ",",
        "=",
    } & set(side)
    return named_like_one or (len(side) < 255 and user_path(side).is_file())


_READY = ".ready"  # holds the label, and is touched at each use
_in_use: dict[Path, TextIO] = {}  # locked until this process ends


class CacheEntry(NamedTuple):
    folder: Path
    label: str
    used: float  # Unix time

    def size(self) -> int:
        """Returns its bytes. Hard links count in each folder that has them."""
        return sum(path.lstat().st_size for path in self.folder.rglob("*"))


def made_once(kind: str, name: str, fill: Callable[[Path], None], label: str = "") -> Path:
    """Returns a cached folder, which `fill` makes in place once, however runs overlap."""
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


def cache_entries() -> Iterator[CacheEntry]:
    """Yields each folder of the cache, unfinished ones too."""
    for lock in sorted(cache_dir().glob("*/.*.make")):
        if (folder := lock.with_name(lock.stem[1:])).is_dir():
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
        shutil.rmtree(entry.folder)
    return True


def _lock_file(folder: Path, purpose: str) -> TextIO:
    return folder.with_name(f".{folder.name}.{purpose}").open("w")
