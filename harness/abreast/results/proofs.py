"""What can show that a scenario's feature ran: a count, a function, or a server's own counter."""

import re
from collections.abc import Mapping

from abreast.results.metrics import COUNTS

_FUNCTION = re.compile(r"([\w./-]+\.py):([\w.<>]+)")
_PUBLISHED = re.compile(r"[A-Za-z_][\w:]*_(total|count)")  # as Prometheus names its counters


def is_proof(name: str) -> bool:
    """Returns whether it has the form of one."""
    return bool(name in COUNTS or _FUNCTION.fullmatch(name) or _PUBLISHED.fullmatch(name))


def count_title(name: str) -> str:
    """Returns what a count or a proof counts, in the plural."""
    return COUNTS.get(name) or f"{'calls' if _FUNCTION.fullmatch(name) else 'counts'} of {name}"


def calls_of(proof: str, functions: Mapping[str, tuple[int, float]]) -> int | None:
    """Returns how often a profile has the function that a proof names, if it names one.

    A profile knows a file by its last folder and its name. The class may be left out.
    """
    if not (match := _FUNCTION.fullmatch(proof)):
        return None
    file = "/" + "/".join(match[1].split("/")[-2:])
    places = ((f"/{name}".partition(":"), calls) for name, (calls, _) in functions.items())
    return sum(
        calls
        for (path, _, function), calls in places
        if path.endswith(file) and f".{function}".endswith(f".{match[2]}")
    )
