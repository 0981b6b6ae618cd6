"""Planted slowdowns as users write them: fault=slow:5%, or fault=slow:5%:rare."""

import re
from typing import NamedTuple

from abreast.errors import BadInput


class Slowdown(NamedTuple):
    share: float = 0.0
    rare: bool = False

    def __str__(self) -> str:
        return f"slow:{self.share * 100:g}%" + (":rare" if self.rare else "")


def is_slowdown(fault: object) -> bool:
    """The worker plants these in any engine. Other faults are the engine's own business."""
    return str(fault).lower().startswith("slow")


def parse_slowdown(fault: object) -> Slowdown:
    match = re.fullmatch(r"slow:(\d{1,3}(?:\.\d+)?)%(:rare)?", str(fault).lower().replace(" ", ""))
    if not match:
        raise BadInput(
            f"The fault {fault!r} is not a slowdown of under 1000%; "
            "write it like slow:5% or slow:5%:rare."
        )
    return Slowdown(float(match[1]) / 100, bool(match[2]))
