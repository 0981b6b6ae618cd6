"""Telling whether files have changed, quickly enough for weights and binaries of any size."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

_READ_WHOLE = 2**24  # bytes


def fingerprint(files: Iterable[Path]) -> str:
    """Returns a digest of the files' names and contents. A large one counts by its time."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, files)):
        facts = file.stat()
        digest.update(f"{file.name!a} {facts.st_size}".encode())
        digest.update(
            file.read_bytes() if facts.st_size <= _READ_WHOLE else b"%d" % facts.st_mtime_ns
        )
    return digest.hexdigest()[:16]
