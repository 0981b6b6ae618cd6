"""A column of dates and times of day, read in the file's order, each in its own zone."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

from dateutil import parser

from abreast.errors import BadInput

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_NO_DATE = datetime(2, 1, 2)
_TIME_OF_DAY = re.compile(r"(?<![\d:+])\d\d?:\d\d(:\d\d|(?![\d.,:]))")
# It has 12, 14, 17 or 20 digits, and Unix time has 10, 13, 16 or 19.
_COMPACT = re.compile(
    r"(20\d\d)([01]\d)([0-3]\d)[T_ -]?([0-2]\d)([0-5]\d)(?:([0-5]\d)\.?(\d{3}|\d{6})?)?(?![\d.])"
)
_DAY_OR_MONTH_FIRST = re.compile(r"(?<![\d/.:-])\d\d?([/.-])\d\d?\1\d")
_HOURS = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "WET": 0, "WEST": 1}
_HOURS |= {"BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11}
_CENTRAL = {"CST": -6, "CDT": -5}  # which fit each other, but CST is China's time too


def as_date(value: object) -> str | None:
    """Returns a value as text for `Dates`, if it has a time of day."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if compact := _COMPACT.match(text):
        text = "{}-{}-{} {}:{}:{}.{}".format(*compact.groups("00")) + text[compact.end() :]
    # dateutil would read GMT-5 as POSIX does, five hours ahead.
    return re.sub(r"(GMT|UTC)(?=[+-]\d)", "", text) if _TIME_OF_DAY.search(text) else None


class Dates:
    """What the rows so far have shown settles how the next is read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._clocks: set[str] = set()  # only times of one clock have a known gap
        self._first: tuple[datetime, datetime] | None = None  # month first, and day first
        self._day_first: bool | None = None  # until the date changes, nothing tells
        self._last: datetime | None = None

    def read(self, text: str) -> int:
        """Returns microseconds from any origin. Raises ValueError, or BadInput for a zone."""
        moment = self._moment(text)
        if len(self._clocks) > 1:
            raise BadInput(
                f"In {self._path}, it is not known how the zone of {text} lies to that of the "
                "rows before; write every time with its offset, such as +01:00."
            )
        return (moment - _EPOCH) // timedelta(microseconds=1)

    def _moment(self, text: str) -> datetime:
        with suppress(ValueError):  # a hundred times as fast
            moment = datetime.fromisoformat(text)
            self._clocks.add("known" if moment.tzinfo else "None")
            return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
        is_open = _DAY_OR_MONTH_FIRST.search(text)
        moment = self._parsed(text, bool(is_open and self._day_first))
        if moment.year == _NO_DATE.year:  # it is taken to be within 12 hours of the row before
            ahead = moment - (self._last or moment) + timedelta(hours=12)
            self._last = moment = moment + timedelta(days=max(0, -(ahead // timedelta(days=1))))
        return self._by_the_shorter_gap(text, moment) if is_open else moment

    def _by_the_shorter_gap(self, text: str, moment: datetime) -> datetime:
        """Of 01/02 and 02/02, a trace's are a day apart and not a month."""
        self._first = first = self._first or (moment, self._parsed(text, True))
        if self._day_first is None and moment.date() != first[0].date():
            swapped = self._parsed(text, True)
            self._day_first = abs(swapped - first[1]) < abs(moment - first[0])
            moment = swapped if self._day_first else moment
        return first[0] + (moment - first[1]) if self._day_first else moment

    def _parsed(self, text: str, day_first: bool) -> datetime:
        return parser.parse(text, default=_NO_DATE, dayfirst=day_first, tzinfos=self._offset_s)

    def _offset_s(self, zone: str | None, offset_s: int | None) -> int:
        zone = str(zone)
        if offset_s is not None or zone in _HOURS:
            self._clocks.add("known")
            return 3600 * _HOURS[zone] if offset_s is None else offset_s
        self._clocks.add("central" if zone in _CENTRAL else zone)
        return 3600 * _CENTRAL.get(zone, 0)
