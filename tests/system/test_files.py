"""Writing files."""

import errno
import os
from pathlib import Path

import pytest

from abreast.system.files import write_atomically
from support import run


def test_a_write_that_fails_leaves_the_old_file(monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(Path("file"), b"new")
    assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]


def test_a_full_disk_and_a_cache_that_cannot_be_written_get_their_cures(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "r.json (No space left on device); free some space" in run("fake").stderr
    Path("home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("home/.cache").absolute()))
    assert "set XDG_CACHE_HOME to another folder" in run("fake").stderr
