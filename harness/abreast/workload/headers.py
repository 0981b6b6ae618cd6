"""Telling a table's header from its title, from its data, and from a plain list of prompts."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from abreast.system.lines import COMMENT, MAX_ROW, top_of

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 3  # above a header of one name, which any short prompt could pass for
_NUMBER = re.compile(r"[\d\W]*\d[\d\W]*")
_SENTENCE = re.compile(r".{65}|(\S+\s+){6}|.*\w\w[.?!]$")


class Header(NamedTuple):
    """The line that names the columns."""

    line: int
    separator: str
    names: list[str]

    @property
    def is_sure(self) -> bool:
        """Whether it could be no row of prompts, whatever the names mean."""
        return len(self.names) > 1 and all(len(name.split()) <= 2 for name in self.names)


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """Returns a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def possible_headers(path: Path, is_table: bool) -> Iterator[Header]:
    """Yields the first rows that look like a header as a whole. `is_table` says it has one."""
    csv.field_size_limit(MAX_ROW)  # an open quote makes one cell of all the lines below
    lines, above, widest = list(top_of(path)), 0, 0
    for place, (number, text) in enumerate(lines):
        separator = max(_SEPARATORS, key=lambda mark: len(_cells([text], mark)[0]))
        [cells] = _cells([text], separator)
        below = _cells([each for _, each in lines[place + 1 :]], separator)
        names = list(filter(None, cells))
        is_prose = f"{separator} " in text and any(" " in name for name in names)
        if len(names) == 1:
            fits = not COMMENT.match(text) and above <= (_MOST_TITLE_LINES if is_table else 0)
        else:  # a row under one that is as wide is data
            fits = len(names) > widest and (not above or _heads(cells, below, is_table))
        if not is_table or above or is_prose:  # the first line of a table may have any names
            fits &= not any(map(_SENTENCE.match, names)) and (is_table or not is_prose)
        if fits and not _is_data(cells, below):
            yield Header(number, separator, cells)
            widest = widest if COMMENT.match(text) else max(widest, len(names))
        above += not COMMENT.match(text)


def _cells(lines: Sequence[str], separator: str) -> list[list[str]]:
    records = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in cells] for cells in records]


def _heads(cells: list[str], below: list[list[str]], is_table: bool) -> bool:
    """Returns whether the rows below are as wide: all of them, or half of a table's."""
    alike = sum(len(row) == len(cells) for row in below)
    return alike >= max(1, len(below) / 2 if is_table else len(below))


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Returns whether a row holds a number, or a value that the next row has in its place."""
    following = next((row for row in below if row != cells), [])
    is_repeated = any(
        ours and ours == theirs for ours, theirs in zip(cells, following, strict=False)
    )
    return is_repeated or any(map(_NUMBER.fullmatch, cells))
