"""Writing files."""

import os
from pathlib import Path

import pytest

from abreast.system.files import write_atomically


def test_a_write_that_fails_leaves_the_old_file(monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(Path("file"), b"new")
    assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]
