"""Streaming the rows of a JSON array or a JSON Lines file, whatever the file is called."""

import json
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import ijson

from abreast.errors import BadInput
from abreast.system.files import open_text
from abreast.system.lines import COMMENT, MAX_ROW, lines_of, top_of

_CHUNK, _DEEPEST = 1 << 18, 200
_DEEPER = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_ROW = re.compile(r'\s*\{\s*["}]')
_DOCUMENT = re.compile(r'\s*(\[\s*($|[][{"])|\{\s*$)')  # an array, or an object over many lines

BROKEN = object()  # stands for a line of a JSON Lines file that is not JSON


def looks_like_json(path: Path) -> bool:
    """Returns whether a file opens a JSON document, or most of its first lines are objects."""
    lines = [text for _, text in top_of(path) if not COMMENT.match(text)]
    rows = sum(bool(_ROW.match(text)) for text in lines)
    return 2 * rows > len(lines) or any(map(_DOCUMENT.match, lines[:1]))


def json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    """Yields each row with the line that it ends on. Memory stays near the size of one row."""
    for number, text in top_of(path):
        if _DOCUMENT.match(text):
            return _of_document(path, number, text.lstrip().startswith("["))
        if _ROW.match(text):
            break
    return _of_lines(path)


def _of_lines(path: Path) -> Iterator[tuple[int, Any]]:
    for number, text in enumerate(lines_of(path), 1):
        if text.strip() and not COMMENT.match(text):
            try:
                yield number, json.loads(text.rstrip().removesuffix(","), strict=False)
            except (ValueError, RecursionError):
                yield number, BROKEN


def _of_document(path: Path, first_line: int, in_array: bool) -> Iterator[tuple[int, Any]]:
    """ijson's own `items` would take memory by the square of the depth."""
    depth, began, row = 0, 0, ijson.ObjectBuilder()
    for line, read, events in _events(path, first_line):
        for event, value in events:
            if (depth := depth + _DEEPER.get(event, 0)) > _DEEPEST:
                raise _refusal(path, line, "nested too deeply")
            if not (in_array and (depth, event) in ((1, "start_array"), (0, "end_array"))):
                row.event(event, float(value) if isinstance(value, Decimal) else value)
                if depth == in_array:
                    yield line, row.value
                    began, row = read, ijson.ObjectBuilder()
        if read - began > MAX_ROW:
            raise _refusal(path, line, f"a row is over the limit of {MAX_ROW:,} characters")


def _events(path: Path, first_line: int) -> Iterator[tuple[int, int, list[tuple[str, Any]]]]:
    """Yields the line, the characters so far and the parser's events, for each piece of text."""
    events, line, read, begins_a_line = ijson.sendable_list(), 1, 0, True
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    with open_text(path) as file:
        try:
            while piece := file.readline(_CHUNK):
                if line >= first_line and not (begins_a_line and COMMENT.match(piece)):
                    parser.send(piece.encode())
                yield line, (read := read + len(piece)), events
                events.clear()
                line += (begins_a_line := piece.endswith("\n"))
            parser.close()
        except ijson.JSONError as error:
            # It comes as text or as bytes, and its later lines quote the file.
            cause = os.fsdecode(error.args[0]).partition("\n")[0].rstrip(".")
            hint = ", as NaN is" if "invalid char" in cause else ""
            raise _refusal(path, line, cause + hint) from None


def _refusal(path: Path, line: int, cause: str) -> BadInput:
    return BadInput(f"{path}, line {line}: not valid JSON ({cause}); correct it there.")
