"""Times in their zones, units and decimal marks."""

from datetime import datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.suite.settings import WorkloadSettings
from abreast.workload.dataset import Dataset


def seconds(*times, separator=",", **settings):
    rows = "".join(f'"{time}"{separator}row {n}\n' for n, time in enumerate(times))
    Path("a.csv").write_text(f"timestamp{separator}prompt\n{rows}")
    dataset = Dataset(Path("a.csv"), WorkloadSettings(**settings))
    return [prompt.at_us / 1e6 for _, prompt in dataset.prompts()]


CHANGES = [
    ("America/New_York", datetime(2025, 3, 9, 7, tzinfo=timezone.utc)),
    ("America/Chicago", datetime(2025, 11, 2, 7, tzinfo=timezone.utc)),
    ("Europe/Berlin", datetime(2025, 10, 26, 1, tzinfo=timezone.utc)),
    ("Europe/London", datetime(2025, 3, 30, 1, tzinfo=timezone.utc)),
]
SPELLINGS = ["%Y-%m-%d %X %Z", "%a %b %d %Y %X GMT%z (%Z)", "%X %Z", "%Y%m%d%H%M%S%z"]


@given(st.sampled_from(CHANGES), st.integers(1, 7200), st.sampled_from(SPELLINGS))
def test_a_change_of_the_clocks_changes_no_gap(change, gap, spelling):
    zone, at = change
    moments = (at + timedelta(seconds=s) for s in (-gap, gap))
    times = (moment.astimezone(ZoneInfo(zone)).strftime(spelling) for moment in moments)
    assert seconds(*times) == [0, 2 * gap]


@pytest.mark.parametrize("zones", [("IST", "UTC"), ("CST", "+00:00"), ("", "Z"), ("NZST", "NZDT")])
def test_zones_whose_difference_is_not_known_are_refused(zones):
    with pytest.raises(BadInput, match="write every time with its offset"):
        seconds(*(f"2025-03-09 10:00:00 {zone}" for zone in zones))
    assert seconds(*(f"2025-03-09 10:00:0{s} {zones[0]}" for s in (0, 3))) == [0, 3]


@pytest.mark.parametrize(
    ("times", "gap"),
    [
        ((20241231235958, 20250101000001), 3),
        ((202412312359, 202501010001), 120),
        ((20241231235959750, 20250101000000250), 0.5),
        (("20241231T235958Z", "20250101T000001Z"), 3),
    ],
)
def test_a_date_with_no_punctuation_is_a_date(times, gap):
    assert seconds(*times) == [0, gap]


@pytest.mark.parametrize(("separator", "mark", "other"), [";.,", ",,."])
def test_a_mark_that_could_be_either_is_asked_for(separator, mark, other):
    times = [f"1{mark}250", f"4{mark}500"]
    with pytest.raises(BadInput, match=r"workload\.decimal_mark"):
        seconds(*times, separator=separator)
    assert seconds(*times, separator=separator, decimal_mark=mark) == [0, 3.25]
    assert seconds(*times, separator=separator, decimal_mark=other, time_unit="ms") == [0, 3.25]


@pytest.mark.parametrize(
    ("times", "gaps"),
    [
        (["0.250", "1.500"], [0, 1.25]),
        (["1.25", "1.500"], [0, 0.25]),
        (["1,250", "1,500"], [0, 0.25]),
        (["999", "1.002"], [0, 3]),
        (["1.001", "1.002,5"], [0, 1.5]),
    ],
)
def test_the_column_itself_may_settle_its_mark(times, gaps):
    assert seconds(*times, separator=";") == gaps


@pytest.mark.parametrize("times", [(0, 500, 1200), (20250304, 20250305)])
def test_whole_numbers_that_could_be_of_a_finer_unit_are_asked_about(times):
    with pytest.raises(BadInput, match=r"workload\.time_unit"):
        seconds(*times)


def test_full_width_digits_are_digits():
    assert seconds("2025-03-09 10:00:00", "2025-03-09 10:00:\uff10\uff13") == [0, 3]
    assert seconds("\uff10\uff0e\uff15", "1.25") == [0, 0.75]
