"""A diff as a line of commits, one for each hunk, so that a bisection can find the hunk."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from abreast.errors import BadInput
from abreast.system.cache import made_once
from abreast.system.files import locked
from abreast.targets.git import WORKING_TREE, Repository

_DIFF = ("-c", "core.quotePath=false", "diff-tree", "--patch", "--binary", "--no-renames")
_HEADER = re.compile(rb"@@ -\S+ \+(\d+)\S* @@.*\n((?: .*\n|\n)*)")  # with the lines before a change


def commit_by_hunk(source: Repository, ends: tuple[str, str]) -> tuple[Repository, str, str]:
    """Makes the commits in a clone in the cache, and returns that and the two ends there.

    The same diff always gives the same commits. The source is only read.
    """
    good = source.commit(ends[0])
    with source.scratch():
        # Not a new folder at its top, such as that of the results.
        tracked = source.run("ls-tree", "--name-only", "-z", "HEAD").strip("\0").split("\0")
        bad = source.working_tree(tracked) if ends[1] == WORKING_TREE else source.commit(ends[1])
        diff = source.output(*_DIFF, good, bad)
    if not diff:
        raise BadInput(f"{ends[0]} and {ends[1]} hold the same files; name two that differ.")

    def fill(folder: Path) -> None:
        source.run("clone", "--shared", "--no-checkout", "--", ".", str(folder))

    name = hashlib.sha256(os.fsencode(source.root) + good.encode() + diff).hexdigest()[:16]
    clone = Repository(made_once("hunks", name, fill, f"the hunks of {ends[0]}..{ends[1]}"))
    with locked(clone.root, clone.root):
        return clone, good, _committed(clone, good, diff)


def _committed(clone: Repository, good: str, diff: bytes) -> str:
    last, patch = good, clone.root / "hunk.patch"
    clone.run("read-tree", good)
    for title, hunk in _hunks(diff):
        patch.write_bytes(hunk)
        clone.run("apply", "--cached", "--whitespace=nowarn", str(patch))
        last = clone.commit_index(last, title)
    return last


def _hunks(diff: bytes) -> Iterator[tuple[str, bytes]]:
    """Yields where each one's first change is, and a patch of it alone."""
    for of_a_file in re.split(rb"(?m)^(?=diff --git )", diff)[1:]:
        head, *hunks = re.split(rb"(?m)^(?=@@ )", of_a_file)
        name = head.partition(b"\n")[0].rpartition(b" b/")[2].decode(errors="replace")
        for hunk in hunks:
            header = _HEADER.match(hunk)
            assert header
            line = int(header[1]) + header[2].count(b"\n")
            yield f"the hunk at {name}:{line}", head + hunk
            head = re.sub(rb"(?m)^(old|new) mode .*\n", b"", head)
        if not hunks:
            yield f"the change to {name}", head
