"""What another tool measured, and which of its runs belong to one case."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from abreast.results.host import Host
from abreast.results.records import LENGTHS, unlike_lengths


@dataclass
class Run:
    """One measurement. `lengths` has those of LENGTHS that the tool tells."""

    metrics: dict[str, float]
    settings: dict[str, str] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)


@dataclass
class Figures:
    """What a file holds, whichever tool wrote it."""

    tool: str
    suite: str
    shown: list[str]  # the metrics for tables
    rounds: dict[str, list[Run]]  # by case
    started: str = ""
    model: str = ""
    host: Host = field(default_factory=Host)
    failed: int = 0
    requests: int = 0


def by_case(runs: Iterable[Run], always: str = "") -> dict[str, list[Run]]:
    """Groups the runs that share their settings and their work.

    A case is named by every setting that differs between the runs, and by `always`.
    """
    runs = list(runs)
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    named = [k for k in keys if k == always or len({run.settings.get(k) for run in runs}) > 1]
    groups: dict[str, list[list[Run]]] = {}
    for run in runs:
        name = ",".join(f"{key}={run.settings.get(key)}" for key in named)
        parts = groups.setdefault(name, [])
        alike = (part for part in parts if not unlike_lengths(part[0].lengths, run.lengths))
        if (part := next(alike, None)) is None:
            parts.append(part := [])
        part.append(run)
    return {
        _with_lengths(name, part[0]) if parts[1:] else name or "default": part
        for name, parts in groups.items()
        for part in parts
    }


def _with_lengths(name: str, run: Run) -> str:
    """`vllm bench serve` does not record the lengths that it was asked for."""
    lengths = (f"{key}={run.lengths[key]}" for key in LENGTHS if key in run.lengths)
    return ",".join(filter(None, [name, *lengths]))
