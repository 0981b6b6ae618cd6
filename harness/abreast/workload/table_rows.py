"""Streaming the rows of a CSV file that lie below its header."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from abreast.errors import BadInput
from abreast.system.lines import COMMENT, MAX_ROW, lines_of
from abreast.workload.headers import Header, plain

_NO_CONTENT = " \x1a\xa0"


def table_rows(path: Path, header: Header) -> Iterator[tuple[int, dict[str, str] | None]]:
    """Yields each filled row with its line. None is one with too many cells. Raises BadInput."""
    names, width = list(map(plain, header.names)), len(header.names)
    for line, cells, text in _records(path, header):
        filled = [place for place, cell in enumerate(cells) if cell.strip(_NO_CONTENT)]
        again = filled and plain(cells[0][:100]) == names[0] and list(map(plain, cells)) == names
        if not filled or again:  # joined files repeat their header
            continue
        is_full = len(cells) == width and len(filled) > 1
        if COMMENT.match(text) and not (is_full and " " not in cells[0]):  # as #12 or #N/A is
            if is_full:
                raise BadInput(
                    f"{path}, line {line} may be a comment or a row; remove it, or put its first "
                    "cell in quotes."
                )
        elif filled[-1] < width:
            yield line, dict(zip(header.names, cells, strict=False))
        else:  # with one column, nothing is there to be separated
            yield line, {header.names[0]: text.rstrip("\n")} if width == 1 else None


def _records(path: Path, header: Header) -> Iterator[tuple[int, list[str], str]]:
    """Yields each record's first line, its cells and its text."""
    csv.field_size_limit(MAX_ROW)
    lines, copies = itertools.tee(itertools.islice(lines_of(path), header.line, None))
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    line = header.line + 1
    try:
        for cells in reader:
            texts = list(itertools.islice(copies, header.line + reader.line_num + 1 - line))
            try:  # read leniently, a quote that is left open swallows the rows below
                if '"' in (text := "".join(texts)):
                    next(csv.reader([re.sub(r'" +', '"', text)], reader.dialect, strict=True))
                yield line, cells, text
            except csv.Error:
                if header.separator != "\t":  # most programs quote nothing between tabs
                    raise
                yield from ((n, t.rstrip("\n").split("\t"), t) for n, t in enumerate(texts, line))
            line += len(texts)
    except csv.Error as error:
        raise BadInput(
            f"{path}, line {line}: not valid CSV ({error}); close each quote at the end of its "
            "cell, and double any inside."
        ) from None
