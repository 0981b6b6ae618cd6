"""What another tool measured, and which of its runs belong to one case."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from abreast.errors import BadInput
from abreast.results.host import Host
from abreast.results.records import unlike_lengths
from abreast.results.workload import LENGTHS

OF_SERVING = [
    *("output_throughput", "request_throughput", "request_goodput", "median_ttft_ms"),
    *("p99_ttft_ms", "median_tpot_ms", "p99_itl_ms", "median_e2el_ms"),
]
Amount = Annotated[float, Field(ge=0, lt=1e19)]
_Layout = TypeVar("_Layout", bound=BaseModel)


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


def validated(layout: type[_Layout], data: object, path: Path, tool: str, wanted: str) -> _Layout:
    """Returns a tool's data in its layout. Raises BadInput, which asks for the file `wanted`."""
    try:
        return layout.model_validate(data)
    except ValidationError as invalid:
        where = ".".join(map(str, invalid.errors()[0]["loc"]))
        raise BadInput(f"{path} is not as {tool} writes it (at {where}); give {wanted}.") from None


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
