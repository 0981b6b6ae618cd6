"""Traces of real traffic, from Azure, BurstGPT and Mooncake: times and token counts, no text."""

import itertools
import re
from collections.abc import Collection, Iterator
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from dateutil import parser

from abreast.errors import BadInput
from abreast.system.json_rows import json_rows
from abreast.system.text import read_number
from abreast.workload.prompts import Filtered, Unusable
from abreast.workload.table_rows import find_header, plain, table_rows


class Layout(NamedTuple):
    prompt: str
    output: str
    unit_us: int | None  # of its timestamps; None where they are dates


LAYOUTS = {
    "azure": Layout("contexttokens", "generatedtokens", None),
    "burstgpt": Layout("requesttokens", "responsetokens", 1_000_000),
    "mooncake": Layout("inputlength", "outputlength", 1000),
}


class Call(NamedTuple):
    at_us: int  # from the file's first row
    prompt_tokens: int
    output_tokens: int
    blocks: tuple[int, ...]  # Mooncake's: equal ids stand for equal text


def _layout_of(names: Collection[str]) -> str | None:
    fitting = (k for k, v in LAYOUTS.items() if {"timestamp", v.prompt, v.output} <= set(names))
    return next(fitting, None)


def _lacking(names: Collection[str]) -> str | None:
    """The one column that keeps a header from being a trace's."""
    for layout in LAYOUTS.values() if "prompt" not in names else ():
        if len(missing := {"timestamp", layout.prompt, layout.output} - set(names)) == 1:
            return missing.pop()
    return None


class Trace:
    """One pass over a file. The counts are complete once `calls` is exhausted."""

    def __init__(self, path: Path) -> None:
        self.path, self._header = path, find_header(path, _layout_of)
        if not self._header and (part := find_header(path, _lacking)):
            raise BadInput(f"The trace {path} has no column {_lacking(part.names)}; add it.")
        firsts = (_layout_of(row) for _, row in itertools.islice(self._rows(), 20))
        named = self._header and _layout_of(self._header.names)
        self.format = named or next(filter(None, firsts), None)
        self.rows = self.usable = 0
        self.filtered = Filtered()

    def calls(self) -> Iterator[tuple[int, Call]]:
        """Yields each usable row with its line. Raises BadInput if there is none."""
        layout = LAYOUTS[str(self.format)]
        clock = Clock(layout.unit_us, bool(self._header and self._header.separator == ";"))
        origin = None
        for line, row in self._rows():
            self.rows += 1
            try:
                call = _call(row, layout, clock)
            except Unusable as reason:
                self.filtered.add(str(reason), line)
                continue
            origin = call.at_us if origin is None else origin
            self.usable += 1
            yield line, call._replace(at_us=call.at_us - origin)
        if not self.usable:
            raise BadInput(
                f"{self.path} has no usable rows ({str(self.filtered) or 'it is empty'}); "
                "fetch the trace again."
            )

    def _rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        if self._header:
            yield from table_rows(self.path, self._header)
            return
        for line, row in json_rows(self.path):
            yield line, {plain(k): v for k, v in row.items()} if isinstance(row, dict) else {}


def _call(row: dict[str, Any], layout: Layout, clock: "Clock") -> Call:
    if not row:
        raise Unusable("not a JSON object")
    at_us = clock.read(row.get("timestamp"))
    prompt = read_count(row.get(layout.prompt), "prompt's length")
    output = read_count(row.get(layout.output), "output's length")
    if not (prompt and output):
        raise Unusable("no tokens, as in a request that failed")
    blocks = row.get("hashids") or []
    blocks = re.findall(r"\d+", blocks) if isinstance(blocks, str) else blocks
    if not isinstance(blocks, list):
        raise Unusable("hash_ids is not a list")
    ids = (block if type(block) is int else read_count(block, "hash id") for block in blocks)
    return Call(at_us, prompt, output, tuple(ids))


_DAY_US = 86_400_000_000
_CLOCK = re.compile(
    r"(?<![\d:+])(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?![\d.,:])\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z\b|utc|gmt)?\s*(?:([+-])(\d\d):?(\d\d)?$)?",
    re.I,
)


def read_count(value: object, what: str) -> int:
    """Reads a whole number of 0 or more. Raises Unusable."""
    try:
        found = read_number(value, whole=True)
    except ValueError:
        found = -1.0
    if found < 0 or not found.is_integer():
        raise Unusable(f"the {what} is not a whole number")
    return int(found)


class Clock:
    """Reads one file's times, in microseconds from any origin. `unit_us` is for bare numbers."""

    def __init__(self, unit_us: int | None, decimal_comma: bool) -> None:
        self._unit_us, self._decimal_comma = unit_us, decimal_comma
        self._first: tuple[int, int] | None = None

    def read(self, value: object) -> int:
        try:
            clock = _CLOCK.search(value) if isinstance(value, str) else None
            return self._dated(str(value), clock) if clock else self._bare(value)
        except (ValueError, OverflowError):
            raise Unusable("the time is neither a number nor a date with a time of day") from None

    def _bare(self, value: object) -> int:
        thousands = "." if self._decimal_comma else ","
        amount = read_number(value, whole=isinstance(value, str) and thousands in value)
        if self._unit_us:
            return round(amount * self._unit_us)
        # Where dates belong: a spreadsheet's days, or Unix time in seconds or milliseconds.
        unit_us = _DAY_US if 30_000 < amount < 80_000 else 1000 if amount > 1e11 else 1_000_000
        return round(amount * unit_us)

    def _dated(self, text: str, clock: re.Match[str]) -> int:
        hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups()
        hour = int(hours) % 12 + 12 * (half.lower() == "p") if half else int(hours)
        zone = (int(zone_hours or 0) * 60 + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
        readings = _days((text[: clock.start()].rstrip("Tt") + text[clock.end() :]).strip(" ,"))
        self._first = self._first or readings
        # Of 01/02 and 02/02, a trace's are a day apart and not a month.
        days = min((day - first for day, first in zip(readings, self._first, strict=True)), key=abs)
        fraction = round(float((seconds or "0").replace(",", ".")) * 1e6)
        return days * _DAY_US + (hour * 60 + int(minutes) - zone) * 60_000_000 + fraction


@lru_cache(maxsize=64)
def _days(text: str) -> tuple[int, int]:
    """With the month first, and with the day first."""
    if not text:
        return (date.min.toordinal(),) * 2
    may_swap = not re.match(r"\d{4}", text)
    first, second = (parser.parse(text, dayfirst=swap).toordinal() for swap in (False, may_swap))
    return first, second
