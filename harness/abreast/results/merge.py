"""Taking cases over from another result: one that was cut short, or one from another machine."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from abreast.errors import BadInput
from abreast.results import store
from abreast.results.findings import Finding
from abreast.results.records import Block, Notice, Picture, Profile, Skip, Trial, Warmup
from abreast.results.result import Result


def resume(result: Result, path: Path) -> Notice | None:
    """Takes over the work of an unfinished matrix of this very plan, if the file holds one."""
    stored = None
    with contextlib.suppress(BadInput):
        stored = store.load(path) if len(result.cases) > 1 and path.is_file() else None
    if not stored or stored.status == "complete":
        return None
    if (stored.digest, stored.kind) != (result.digest, result.kind):
        return None
    if stored.kind == "compare":  # whose unit is the block
        closed = {(block.case, block.index) for block in stored.blocks}
        stored.trials = [trial for trial in stored.trials if (trial.case, trial.block) in closed]
    if not (cases := {*stored.finished, *(block.case for block in stored.blocks)}):
        return None
    absorb(result, stored, cases)
    return Notice(
        text=f"Resumed with {len(cases)} of {len(result.cases)} cases from the unfinished "
        f"run of {stored.started}; to start afresh, delete the result."
    )


def absorb(result: Result, other: Result, cases: Collection[str]) -> None:
    """Adds the other result's records of these cases. The summary is left as it was."""
    shift = len(result.launches)
    result.launches += [each.model_copy(update={"id": each.id + shift}) for each in other.launches]
    passes: list[Warmup | Profile | Trial] = [*other.warmups, *other.profiles, *other.trials]
    for made in passes:
        if made.case in cases:
            result.add(made.model_copy(update={"launch": made.launch + shift}))
    rest: list[Block | Skip | Finding | Picture] = [
        *other.blocks,
        *other.skips,
        *other.findings,
        *other.pictures,
    ]
    for record in rest:
        if record.case in cases:
            result.add(record)
    result.finished += [name for name in other.finished if name in cases]
    result.notices += [notice for notice in other.notices if notice not in result.notices]
    result.judges = result.judges or other.judges
    if result.cases[-1].name in cases:
        result.capacities = other.capacities
    hosts = {case.name: case.host for case in other.cases if case.name in cases}
    for case in result.cases:
        case.host = hosts.get(case.name, case.host)
