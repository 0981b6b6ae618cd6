"""Reading text however it was saved, and writing files whole or not at all."""

import fcntl
import gzip
import io
import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from abreast.errors import BadInput


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens UTF-8, UTF-16 or UTF-32 text, gzipped or not, with any line ending."""
    try:
        with ExitStack() as stack:
            raw: io.BufferedReader | gzip.GzipFile = stack.enter_context(path.open("rb"))
            if raw.peek(2).startswith(b"\x1f\x8b"):
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            encoding = json.detect_encoding(raw.peek(4))
            yield stack.enter_context(io.TextIOWrapper(raw, encoding=encoding))
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadInput(f"{path} is a damaged gzip file; fetch or compress it again.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path} ({error.strerror}); check the path.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that readers see the old one or the new, even after a kill."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # /dev/stdout and the like must not be replaced
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # that of a failed write names no file
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def has_mark(path: Path, mark: str) -> bool:
    """Returns whether a file has the mark that abreast puts near the start of its own."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(256)


def protect_foreign_file(path: Path, mark: str) -> None:
    """Raises BadInput if the path holds anything but a file of ours with this mark."""
    vacant = not path.exists() or (path.is_file() and path.stat().st_size == 0)
    if not (vacant or has_mark(path, mark)):
        raise BadInput(f"{path} exists and abreast did not write it; choose another --output.")


@contextmanager
def locked(folder: Path, what: Path) -> Iterator[None]:
    """Makes a folder and holds it for this process, which is to write `what`. Raises BadInput."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no such locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BadInput(
                    f"Another abreast is writing {what}; wait for it, or choose another --output."
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):  # unless it holds something
                folder.rmdir()
    finally:
        os.close(descriptor)


def make_writable_folder(folder: Path, flag: str) -> None:
    """Raises BadInput now if the first trial could not be saved there later."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(
            f"Cannot write in {folder} ({error.strerror}); choose another place with {flag}."
        ) from None
