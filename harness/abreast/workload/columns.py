"""Columns of counts and of times. Marks and units are decided once, from a file's first rows."""

import re
from contextlib import suppress

from abreast.errors import BadInput
from abreast.workload.dates import Dates, as_date
from abreast.workload.numbers import read_number
from abreast.workload.rows import Rows, Unusable

_UNITS = {
    "days": ("days", 86_400e6),
    "s": ("seconds", 1e6),
    "ms": ("milliseconds", 1e3),
    "us": ("microseconds", 1),
    "ns": ("nanoseconds", 1e-3),
}
# The years 2014 to 2039, as Unix time and as a spreadsheet counts days.
_UNIX_S, _SPREADSHEET_DAYS = (1.4e9, 2.2e9), (41_600, 51_100)
_SECONDS_BELOW, _GAPS_BELOW = 1e6, 10  # larger whole numbers may well be of a finer unit
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Counts:
    """A column of whole numbers. `note` says how it is read, if that was open."""

    def __init__(self, rows: Rows, name: str, title: str) -> None:
        """Raises BadInput if nothing tells 1.000 from a thousand."""
        self._title, self._groups, self.note = title, True, ""
        values = [str(value).strip() for value in rows.columns.get(name, ())]
        if values and all(_EITHER_WAY.fullmatch(v) and v.endswith("000") for v in values):
            if (mark := values[0][-4]) == "." and not rows.decimal_mark:
                raise _open_mark(rows, title, values[0])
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

    def __init__(self, rows: Rows, name: str, usual: str | None) -> None:
        """`usual` is the layout's unit. Raises BadInput if the unit or the mark is open."""
        values = rows.columns.get(name, [])
        others = [value for value in values if not as_date(value)]
        self._thousands = _mark_for_thousands(rows, others)
        numbers = _numbers(others, self._thousands)
        dates = len(values) - len(others)
        self.is_readable = 2 * (len(numbers) + dates) > len(values)
        self._dates = Dates(rows.path) if dates > len(numbers) else None
        self._unit, self.note = "s", ""
        if numbers and not self._dates:
            self._unit = rows.settings.time_unit or _unit_of(numbers, usual, rows)
            other = "" if rows.settings.time_unit else "; workload.time_unit sets another unit"
            self.note = f"The times are read as {_UNITS[self._unit][0]}{other}."

    def read(self, value: object) -> int:
        """Returns microseconds from any origin. Raises Unusable."""
        with suppress(ValueError, OverflowError):
            if not self._dates:
                return round(_number(value, self._thousands) * _UNITS[self._unit][1])
            if text := as_date(value):
                return self._dates.read(text)
        raise Unusable("the time is neither a number nor a date with a time of day")


def _number(value: object, thousands: str) -> float:
    return read_number(value, whole=isinstance(value, str) and thousands in value)


def _numbers(values: list[object], thousands: str) -> list[float]:
    found = []
    for value in values:
        with suppress(ValueError):
            found.append(_number(value, thousands))
    return found


def _mark_for_thousands(rows: Rows, values: list[object]) -> str:
    """Returns the file's usual mark, unless the times show that it has the other."""
    usual, other = ".," if rows.decimal_mark == "," else ",."
    marked = [value.strip() for value in values if isinstance(value, str) and usual in value]
    if rows.settings.decimal_mark or not marked or any(other in str(value) for value in values):
        return usual
    if not all(map(_EITHER_WAY.fullmatch, marked)):
        return usual if all(number.is_integer() for number in _numbers(values, usual)) else other
    grouped, decimal = (_numbers(values, mark) for mark in (usual, other))
    if grouped == sorted(grouped) and decimal != sorted(decimal):
        return usual
    raise _open_mark(rows, "time", marked[0])


def _open_mark(rows: Rows, title: str, value: str) -> BadInput:
    return BadInput(
        f"In {rows.path}, the {title} {value} may or may not be in thousands; pass "
        "--set workload.decimal_mark=. or --set workload.decimal_mark=, to say which."
    )


def _unit_of(numbers: list[float], usual: str | None, rows: Rows) -> str:
    low, high = min(numbers), max(numbers)
    for unit, (_, us) in _UNITS.items():
        if unit != "days" and _UNIX_S[0] <= low * us / 1e6 and high * us / 1e6 <= _UNIX_S[1]:
            return unit
    if usual or low == high:
        return usual or "s"
    if _SPREADSHEET_DAYS[0] <= low and high <= min(_SPREADSHEET_DAYS[1], low + 366):
        if high - low < 1:
            return "days"
    elif not all(number.is_integer() for number in numbers) or (
        high < _SECONDS_BELOW and high - low < _GAPS_BELOW * (len(numbers) - 1)
    ):
        return "s"
    raise BadInput(
        f"In {rows.path}, times from {low:g} to {high:g} may be in more than one unit; pass "
        "--set workload.time_unit=s, or ms, us, ns or days."
    )
