"""Streaming the rows of a CSV file by its header, whatever separates them or stands above."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from abreast.errors import BadInput
from abreast.system.files import open_text
from abreast.system.json_rows import MAX_ROW

_MOST_TITLE_LINES, _LONGEST_HEADER = 50, 10_000
_SEPARATORS = (",", ";", "\t", "|")
_JSON = re.compile(r'\s*(\[\s*$|\[?\s*\{\s*("|$))')


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def plain(name: str) -> str:
    """Returns a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def find_header(path: Path, is_known: Callable[[Collection[str]], object]) -> Header | None:
    """Returns the first header that `is_known` accepts, or None if the file has none."""
    header = None
    with open_text(path) as file:
        for line in range(1, _MOST_TITLE_LINES + 2):
            text = file.readline(_LONGEST_HEADER).replace("\0", "")
            if _JSON.match(text):  # what looked like a header was its title
                return None
            if header and text.strip():
                break
            for separator in sorted(_SEPARATORS, key=text.count, reverse=True):
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
                if not header and is_known(names := list(map(plain, cells))):
                    header = Header(line, separator, names)
    return header


def table_rows(path: Path, header: Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each filled row below the header, with its line."""
    csv.field_size_limit(MAX_ROW)
    with open_text(path) as file:
        lines = itertools.islice(_lines(file, path), header.line, None)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
        try:
            for cells in reader:
                filled = any(cell.strip(" `\x1a\xa0") for cell in cells)
                again = filled and plain(cells[0]) == header.names[0] and list(map(plain, cells))
                if filled and again != header.names:  # joined files repeat their header
                    yield (
                        header.line + reader.line_num,
                        dict(zip(header.names, cells, strict=False)),
                    )
        except csv.Error as error:
            line = header.line + reader.line_num
            raise BadInput(
                f"{path}, line {line}: not valid CSV ({error}); correct it there."
            ) from None


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_ROW + 1):
        if len(line) > MAX_ROW:
            raise BadInput(f"{path} has a line of over {MAX_ROW:,} characters; remove it.")
        yield line
