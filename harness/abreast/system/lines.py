"""The lines of a user's text file."""

import re
from collections.abc import Iterator
from pathlib import Path

from abreast.errors import BadInput
from abreast.system.files import open_text

MAX_ROW = 16_000_000  # characters
COMMENT = re.compile(r"\s*(#|//|```)")
_TOP_LINES, _LONGEST_AT_THE_TOP = 60, 10_000


def lines_of(path: Path) -> Iterator[str]:
    """Yields them all, and raises BadInput at one that is over the limit."""
    with open_text(path) as file:
        while line := file.readline(MAX_ROW + 1):
            if len(line) > MAX_ROW:
                raise BadInput(f"{path} has a line of over {MAX_ROW:,} characters; remove it.")
            yield line.lstrip("\ufeff")  # files that `cat` has joined each bring one


def top_of(path: Path) -> Iterator[tuple[int, str]]:
    """Yields those that tell a file's layout, with their numbers. Blank ones are left out."""
    with open_text(path) as file:
        for number in range(1, _TOP_LINES + 1):
            if (line := file.readline(_LONGEST_AT_THE_TOP)).strip():
                yield number, line.replace("\0", "").lstrip("\ufeff")
            if not line.endswith("\n"):
                return
