import errno
import os
import shutil
from pathlib import Path

import pytest

from abreast.errors import BadInput, explained
from abreast.system import cache
from support import run


def filled(name, size=1000):
    return cache.made_once("things", name, lambda folder: (folder / "a").write_bytes(bytes(size)))


def released(folder, used):
    """Makes it a folder that another run has used at that time."""
    cache._in_use.pop(folder).close()
    os.utime(folder / ".ready", (used, used))


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 100), Path.unlink])
def test_a_damaged_model_is_made_again(own_cache, damage):
    assert run("fake").exit_code == 0
    [weights] = own_cache.rglob("model.safetensors")
    whole = weights.read_bytes()
    damage(weights)
    assert run("fake").exit_code == 0
    assert weights.read_bytes() == whole


def test_what_is_added_to_a_folder_is_no_damage(own_cache):
    (filled("one") / "b").write_text("kept")
    assert (filled("one") / "b").read_text() == "kept"


def test_past_its_limit_the_cache_loses_what_has_lain_unused_the_longest(own_cache, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0000035")
    os.utime(filled("held") / ".ready", (0, 0))
    released(filled("newer"), 2)
    released(filled("older"), 1)
    filled("new")
    assert sorted(entry.label for entry in cache.cache_entries()) == ["held", "new", "newer"]


def test_a_limit_that_is_no_number_is_refused(own_cache, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "much")
    with pytest.raises(BadInput, match="ABREAST_CACHE_GB is not a number"):
        filled("one")


def test_a_full_disk_is_named_whatever_failed_on_it(own_cache, monkeypatch):
    def fill(_):
        raise OSError(errno.ENOSPC, "No space left on device", "/elsewhere/a.pyc")

    usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="No space") as failure:
        cache.made_once("things", "one", fill)
    assert str(explained(failure.value)) == (
        f"Cannot use {own_cache} (No space left on device); free some space on that disk, or set "
        "XDG_CACHE_HOME to another folder."
    )
