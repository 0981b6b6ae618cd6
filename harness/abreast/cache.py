"""Folders that are made once and then shared, by runs that may overlap."""

import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from abreast.paths import cache_dir

_READY = ".ready"


def made_once(kind: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Filled where it will stay, since a virtual environment cannot be moved."""
    folder = cache_dir() / kind / name
    with _locked(folder):
        if not (folder / _READY).exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a killed run left
            folder.mkdir()
            try:
                fill(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        (folder / _READY).touch()
    return folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
