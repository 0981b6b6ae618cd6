"""Quantities as people write them: 5m, 3%, 8GiB."""

import re
from collections.abc import Mapping

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}


def seconds(value: object) -> float:
    return _quantity(value, _SECONDS, 'a duration such as "90s" or "5m"')


def size(value: object) -> int:
    return round(_quantity(value, _BYTES, 'a size such as "8GiB" or "500MB"'))


def fraction(value: object) -> float:
    expected = 'a percentage below 100, such as "3%"'
    share = _quantity(value, {"": 1, "%": 0.01}, expected)
    if share >= 1:
        raise ValueError(f"should be {expected}")
    return share


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) *([a-z%]*)", str(value).strip().lower())
    if not match or match[2] not in units or float(match[1]) == 0:
        raise ValueError(f"should be {expected}")
    return float(match[1]) * units[match[2]]
