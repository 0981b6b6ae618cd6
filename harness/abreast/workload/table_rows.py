"""Streaming the rows of a CSV file by its header, whatever separates them or stands above."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput
from abreast.system.files import open_text
from abreast.system.json_rows import MAX_ROW

_MOST_TITLE_LINES, _LONGEST_HEADER = 50, 10_000
_SEPARATORS = (",", ";", "\t", "|")
_JSON = re.compile(r'\s*(\[\s*$|\[?\s*\{\s*("|$))')
_NO_CONTENT = " `\x1a\xa0"

IsKnown = Callable[[Collection[str]], object]  # takes a header's plain names


class Header(NamedTuple):
    """The line that names the columns."""

    line: int
    separator: str
    names: list[str]


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """Returns a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def begins_with_json(path: Path) -> bool:
    """Returns whether JSON begins at the top of a file, or under a title."""
    return any(map(_JSON.match, _top(path)))


def find_header(path: Path, is_known: IsKnown) -> Header | None:
    """Returns the first header that `is_known` accepts, or None if the file has none."""
    header = None
    for line, text in enumerate(_top(path), 1):
        if _JSON.match(text):  # what looked like a header was its title
            return None
        if header and text.strip():
            break
        for separator in sorted(_SEPARATORS, key=text.count, reverse=True):
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            if not header and is_known(list(map(plain, cells))):
                header = Header(line, separator, [cell.strip() for cell in cells])
    return header


def table_rows(path: Path, header: Header) -> Iterator[tuple[int, dict[str, str] | None]]:
    """Yields each filled row below the header, with its line. None is one with too many cells."""
    names, width = list(map(plain, header.names)), len(header.names)
    for line, cells, text in _records(path, header):
        filled = [place for place, cell in enumerate(cells) if cell.strip(_NO_CONTENT)]
        again = filled and plain(cells[0][:100]) == names[0] and list(map(plain, cells)) == names
        if not filled or again:  # joined files repeat their header
            continue
        if filled[-1] < width:
            yield line, dict(zip(header.names, cells, strict=False))
        else:  # with one column, nothing is there to be separated
            yield line, {header.names[0]: text.rstrip("\n")} if width == 1 else None


def lines_of(path: Path) -> Iterator[str]:
    """Yields a file's lines, and raises BadInput at one that is over the limit."""
    with open_text(path) as file:
        while line := file.readline(MAX_ROW + 1):
            if len(line) > MAX_ROW:
                raise BadInput(f"{path} has a line of over {MAX_ROW:,} characters; remove it.")
            yield line


def _records(path: Path, header: Header) -> Iterator[tuple[int, list[str], str]]:
    """Yields each record's first line, its cells and its text."""
    csv.field_size_limit(MAX_ROW)
    lines, copies = itertools.tee(itertools.islice(lines_of(path), header.line, None))
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            text = "".join(itertools.islice(copies, reader.line_num - done))
            if '"' in text:  # read leniently, a quote that is left open swallows the rows below
                tight = [re.sub(r'" +', '"', text)]
                next(csv.reader(tight, reader.dialect, strict=True))
            yield header.line + done + 1, cells, text
            done = reader.line_num
    except csv.Error as error:
        raise BadInput(
            f"{path}, line {header.line + done + 1}: not valid CSV ({error}); close each quote at "
            "the end of its cell, and double any inside."
        ) from None


def _top(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for _ in range(_MOST_TITLE_LINES + 1):
            yield file.readline(_LONGEST_HEADER).replace("\0", "")
