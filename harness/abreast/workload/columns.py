"""Columns of counts and of times. Marks and units are decided once, from a file's first rows."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from dateutil import parser

from abreast.errors import BadInput
from abreast.workload.numbers import read_number
from abreast.workload.rows import Rows, Unusable

_DAY_US = 86_400_000_000
_UNITS = {
    "days": ("days", _DAY_US),
    "s": ("seconds", 1e6),
    "ms": ("milliseconds", 1e3),
    "us": ("microseconds", 1),
    "ns": ("nanoseconds", 1e-3),
}
# The years 2014 to 2039, as Unix time and as a spreadsheet counts days.
_UNIX_S, _SPREADSHEET_DAYS = (1.4e9, 2.2e9), (41_600, 51_100)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TIME_OF_DAY = re.compile(r"(?<![\d:+])\d\d?:\d\d(:\d\d|(?![\d.,:]))")
_DAY_OR_MONTH_FIRST = re.compile(r"(?<![\d/.:-])\d\d?([/.-])\d\d?\1\d")
_NO_DATE = datetime(2, 1, 1)


class Counts:
    """A column of whole numbers. `note` says how it is read, if that was open."""

    def __init__(self, rows: Rows, name: str, title: str) -> None:
        """Raises BadInput if nothing tells 1.000 from a thousand."""
        self._title, self._groups, self.note = title, True, ""
        values = [str(value).strip() for value in rows.columns.get(name, ())]
        if values and all(re.fullmatch(r"[1-9]\d{0,2}[.,]000", value) for value in values):
            mark = values[0][-4]
            if mark == "." and not rows.decimal_mark:
                raise BadInput(
                    f"In {rows.path}, the {title} {values[0]} may or may not be in thousands; "
                    "write the numbers without a mark."
                )
            self._groups = mark != rows.decimal_mark
            self.note = f"The {title} {values[0]} is read as {self.read(values[0])}."

    def read(self, value: object) -> int:
        """Returns one of 0 or more. Raises Unusable."""
        return read_count(value, self._title, self._groups)


def read_count(value: object, title: str, groups: bool = True) -> int:
    """Reads a whole number of 0 or more. With `groups`, a mark may set off thousands."""
    with suppress(ValueError):
        if (found := read_number(value, whole=groups)) >= 0 and found.is_integer():
            return int(found)
    raise Unusable(f"the {title} is not a whole number")


class Times:
    """A column of times, to be read in the file's order. `note` states the unit of its numbers."""

    def __init__(self, rows: Rows, name: str, usual: str | None, asked: str | None) -> None:
        """`usual` is the layout's unit, and `asked` the user's. Raises BadInput if it is open."""
        values = rows.columns.get(name, [])
        self._thousands = "." if rows.decimal_mark == "," else ","
        decimal = re.compile(rf"\s*(0|\d{{4,}}|\d+(?!.\d{{3}}\s*$))[{self._thousands}]\d*\s*")
        self._groups = not any(decimal.fullmatch(str(value)) for value in values)
        numbers = [number for value in values if (number := self._number(value)) is not None]
        dates = sum(bool(_TIME_OF_DAY.search(str(value))) for value in values)
        self.is_readable = 2 * (len(numbers) + dates) > len(values)
        self._has_dates = dates > len(numbers)
        self._unit, self.note = "s", ""
        if numbers and not self._has_dates:
            self._unit = asked or _unit_of(numbers, usual, rows)
            other = "" if asked else "; workload.time_unit sets another unit"
            self.note = f"The times are read as {_UNITS[self._unit][0]}{other}."
        self._first: tuple[datetime, datetime] | None = None  # month first, and day first
        self._day_first: bool | None = None  # until the date changes, nothing tells
        self._last = _NO_DATE

    def read(self, value: object) -> int:
        """Returns microseconds from any origin. Raises Unusable."""
        with suppress(ValueError, OverflowError):
            if not self._has_dates and (number := self._number(value)) is not None:
                return round(number * _UNITS[self._unit][1])
            if self._has_dates and _TIME_OF_DAY.search(text := str(value).strip()):
                moment = self._moment(text)
                moment = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
                return (moment - _EPOCH) // timedelta(microseconds=1)
        raise Unusable("the time is neither a number nor a date with a time of day")

    def _number(self, value: object) -> float | None:
        groups = self._groups and isinstance(value, str) and self._thousands in value
        with suppress(ValueError):
            return read_number(value, whole=groups)
        return None

    def _moment(self, text: str) -> datetime:
        with suppress(ValueError):  # a hundred times as fast
            return datetime.fromisoformat(text)
        is_open = _DAY_OR_MONTH_FIRST.search(text)
        moment = _parsed(text, bool(is_open and self._day_first))
        if moment.year == _NO_DATE.year:
            return self._on_the_nearest_day(moment)
        return self._by_the_shorter_gap(text, moment) if is_open else moment

    def _on_the_nearest_day(self, moment: datetime) -> datetime:
        """A time of day alone is taken to be within 12 hours of the row before."""
        moment = moment.replace(tzinfo=None)
        days = -((moment - self._last + timedelta(hours=12)) // timedelta(days=1))
        self._last = moment + timedelta(days=max(days, 0))
        return self._last

    def _by_the_shorter_gap(self, text: str, moment: datetime) -> datetime:
        """Of 01/02 and 02/02, a trace's are a day apart and not a month."""
        self._first = first = self._first or (moment, _parsed(text, True))
        if self._day_first is None and moment.date() != first[0].date():
            swapped = _parsed(text, True)
            self._day_first = abs(swapped - first[1]) < abs(moment - first[0])
            moment = swapped if self._day_first else moment
        return first[0] + (moment - first[1]) if self._day_first else moment


def _parsed(text: str, day_first: bool) -> datetime:
    # A zone that is only named is the same in every row, and so changes no gap.
    return parser.parse(text, default=_NO_DATE, dayfirst=day_first, tzinfos=lambda _, s: s or 0)


def _unit_of(numbers: list[float], usual: str | None, rows: Rows) -> str:
    low, high = min(numbers), max(numbers)
    for unit, (_, us) in _UNITS.items():
        if unit != "days" and _UNIX_S[0] <= low * us / 1e6 and high * us / 1e6 <= _UNIX_S[1]:
            return unit
    could_be_days = _SPREADSHEET_DAYS[0] <= low and high <= min(_SPREADSHEET_DAYS[1], low + 366)
    if usual or not could_be_days:
        return usual or "s"
    if high - low < 1:
        return "days"
    raise BadInput(
        f"In {rows.path}, times from {low:g} to {high:g} may be seconds or a spreadsheet's days; "
        "pass --set workload.time_unit=s or --set workload.time_unit=days."
    )
