"""Server-sent events, from reads that may be cut anywhere."""

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import Any

DONE = object()
_decode = json.JSONDecoder(strict=False).decode


class Malformed(Exception):
    pass


def events(reads: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Any]]:
    """Each event's data, with the time of the read that completed it."""
    pending, is_error = b"", False
    for stamp, line in _lines(reads):
        name, _, value = line.partition(b":")
        if name == b"data":
            pending += value
            try:
                data = _parse(pending)
            except (ValueError, RecursionError):
                continue  # it may go on in the next line
            pending = b""
            yield stamp, {"error": data} if is_error else data
        elif name == b"error" or line.startswith(b'{"error"'):
            yield stamp, {"error": value.decode(errors="replace")}
        elif name == b"event":
            is_error = value.strip() == b"error"
        elif not line and pending.strip():
            if not is_error:
                raise Malformed(pending.decode(errors="replace"))
            yield stamp, {"error": pending.decode(errors="replace")}


def _parse(data: bytes) -> Any:
    return DONE if data.strip() == b"[DONE]" else _decode(data.decode(errors="replace"))


def _lines(reads: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """As bytes, so that a character cut in two is whole before it is decoded."""
    rest, after_return, stamp = b"", False, 0
    for stamp, data in reads:
        if after_return and data[:1] == b"\n":
            data, after_return = data[1:], False
        if data:
            after_return = data[-1:] == b"\r"
            lines = (rest + data).splitlines()
            rest = b"" if data[-1:] in b"\r\n" else lines.pop()
            for line in lines:
                yield stamp, line.removeprefix(codecs.BOM_UTF8)
    if rest:
        yield stamp, rest
