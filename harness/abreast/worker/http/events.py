"""Server-sent events, from reads that may be cut anywhere."""

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

DONE = object()
_lenient = json.JSONDecoder(strict=False).decode  # of NaN, half a surrogate pair and the like


class Malformed(Exception):
    pass


def events(reads: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Any]]:
    """Each event's data, with the time of the read that completed it."""
    parser, stamp = _Parser(), 0
    for stamp, data in reads:
        if parser.is_idle and data[:5] == b"data:" and data[-2:] == b"\n\n":  # nearly all are
            try:
                yield stamp, orjson.loads(data[5:])
                continue
            except ValueError:
                pass
        yield from ((stamp, event) for event in parser.feed(data))
    yield from ((stamp, event) for event in parser.feed(b"\n"))


class _Parser:
    """It works on bytes, so that a character cut in two is whole before it is decoded."""

    def __init__(self) -> None:
        self._rest = self._pending = b""
        self._after_return = self._is_error = False
        self.is_idle = True

    def feed(self, data: bytes) -> Iterator[Any]:
        if self._after_return and data[:1] == b"\n":
            data, self._after_return = data[1:], False
        if data:
            self._after_return = data[-1:] == b"\r"
            lines = (self._rest + data).splitlines()
            self._rest = b"" if data[-1:] in b"\r\n" else lines.pop()
            for line in lines:
                yield from self._line(line.removeprefix(codecs.BOM_UTF8))
        self.is_idle = not (self._rest or self._pending or self._after_return or self._is_error)

    def _line(self, line: bytes) -> Iterator[Any]:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._pending += value.strip()
            try:
                text = self._pending.decode(errors="replace")
                event = DONE if text == "[DONE]" else _lenient(text)
            except (ValueError, RecursionError):
                return  # it may go on in the next line
            self._pending = b""
            yield {"error": event} if self._is_error else event
        elif name == b"error" or line.startswith(b'{"error"'):
            yield {"error": value.decode(errors="replace")}
        elif name == b"event":
            self._is_error = value.strip() == b"error"
        elif not line and self._pending:
            if not self._is_error:
                raise Malformed(self._pending.decode(errors="replace"))
            yield {"error": self._pending.decode(errors="replace")}
