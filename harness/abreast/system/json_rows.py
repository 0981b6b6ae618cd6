"""Streaming the rows of a JSON array or a JSON Lines file, whatever the file is called."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from abreast.errors import BadInput
from abreast.system.files import open_text

MAX_ROW = 16_000_000
_CHUNK = 1 << 18
# Files joined with `cat` hold byte-order marks in the middle.
_NOT_BETWEEN_ROWS = re.compile(r"[^\s,\ufeff\x1a]")
_STRING_OR_SPARE_COMMA = re.compile(r'("(?:[^"\\]|\\.)*(?:"|\\?$))|,(?=\s*(?:[]}]|$))')
_decode = json.JSONDecoder(strict=False).raw_decode

BROKEN = object()  # stands for a line of a JSON Lines file that is not JSON


def json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    """Yields each row with the line it starts on. Memory stays near the size of one row."""
    with open_text(path) as file:
        stream = _Stream(path, file)
        in_lines = False
        while first := stream.peek():
            # Among JSON Lines, a line that starts with a bracket is only a bad row.
            if first == "[" and not in_lines:
                yield from _array(stream)
            elif stream.rest_of_line().strip() == "{":  # an object printed over many lines
                yield stream.line, stream.take_value()
            elif stream.rest_of_line().startswith(("#", "//", "```")):
                stream.take_line()
            else:
                line, row = stream.line, _parse_line(stream.take_line())
                in_lines = in_lines or row is not BROKEN
                yield line, row


def _array(stream: "_Stream") -> Iterator[tuple[int, Any]]:
    stream.skip(1)
    while stream.peek() != "]":
        yield stream.line, stream.take_value()
    stream.skip(1)


def _parse_line(line: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(line, strict=False)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(_STRING_OR_SPARE_COMMA.sub(r"\1", line), strict=False)
    return BROKEN


class _Stream:
    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._at = "", 0
        self.line = 1

    def peek(self) -> str:
        """Move to the next row and give its first character, or nothing at the end."""
        while not (found := _NOT_BETWEEN_ROWS.search(self._text, self._at)):
            self.skip(len(self._text) - self._at)
            if not self._read_more():
                return ""
        self.skip(found.start() - self._at)
        return found[0]

    def skip(self, count: int) -> None:
        self.line += self._text.count("\n", self._at, self._at + count)
        self._at += count

    def rest_of_line(self) -> str:
        while (end := self._text.find("\n", self._at)) < 0:
            if not self._read_more():
                return self._text[self._at :]
        return self._text[self._at : end]

    def take_line(self) -> str:
        line = self.rest_of_line()
        self.skip(len(line))
        return line

    def take_value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # Only an error at the end of the text can mean that the row is not all read yet.
                cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                line = self.line + self._text.count("\n", self._at, error.pos)
                if cut and self._read_more():
                    continue
                problem = "the file ends too soon" if cut and not self._text[error.pos :] else ""
                raise self._refusal(line, problem or error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError):
                raise self._refusal(self.line, "nested too deeply, or a huge number") from None
            if end < len(self._text) or not self._read_more():
                self.skip(end - self._at)
                return value

    def _read_more(self) -> bool:
        pending = len(self._text) - self._at
        if pending > MAX_ROW:
            raise BadInput(
                f"{self._path}, line {self.line}: a row is over the limit of {MAX_ROW:,} "
                "characters; remove it, or write one row a line."
            )
        more = self._file.read(min(max(_CHUNK, pending), MAX_ROW + 1 - pending))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _refusal(self, line: int, problem: str) -> BadInput:
        return BadInput(f"{self._path}, line {line}: not valid JSON ({problem}); correct it there.")
