"""Counts and times as people and spreadsheets spell them."""

import re
from datetime import date
from functools import lru_cache

from dateutil import parser

from abreast.system.text import read_number
from abreast.workload.prompts import Unusable

_DAY_US = 86_400_000_000
_CLOCK = re.compile(
    r"(?<![\d:+])(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?![\d.,:])\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z\b|utc|gmt)?\s*(?:([+-])(\d\d):?(\d\d)?$)?",
    re.I,
)


def count(value: object, what: str) -> int:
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
