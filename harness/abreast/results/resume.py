"""Taking cases over from another result: one that was cut short, or one from another machine."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

from abreast.errors import BadInput
from abreast.results import store
from abreast.results.recorder import UNFINISHED, Recorder
from abreast.results.records import Pass
from abreast.results.schema import Result

_Pass = TypeVar("_Pass", bound=Pass)


def resume(recorder: Recorder, path: Path) -> list[str]:
    """If the file holds an unfinished matrix of this very plan. Returns any notice of that."""
    result, stored = recorder.result, None
    with contextlib.suppress(BadInput):
        stored = store.load(path) if len(result.cases) > 1 and path.is_file() else None
    if not stored or stored.status == "complete":
        return []
    if (stored.digest, stored.gate is None) != (result.digest, result.gate is None):
        return []
    if stored.gate:  # whose unit is the block
        closed = {(block.case, block.index) for block in stored.blocks}
        stored.trials = [trial for trial in stored.trials if (trial.case, trial.block) in closed]
    if not (cases := {*stored.finished, *(block.case for block in stored.blocks)}):
        return []
    if stored.status != "running":
        stored.summary.warnings.pop()  # what ended it
    absorb(recorder, stored, cases)
    notice = (
        f"Resumed with {len(cases)} of {len(result.cases)} cases from the unfinished "
        f"run of {stored.started}; to start afresh, delete the result."
    )
    recorder.warn(notice)
    return [notice]


def absorb(recorder: Recorder, other: Result, cases: Collection[str]) -> None:
    result, summary = recorder.result, other.summary
    shift = len(result.launches)

    def renumbered(passes: list[_Pass]) -> list[_Pass]:
        return [
            p.model_copy(update={"launch": p.launch + shift}) for p in passes if p.case in cases
        ]

    result.launches += [own.model_copy(update={"id": own.id + shift}) for own in other.launches]
    result.warmups += renumbered(other.warmups)
    result.profiles += renumbered(other.profiles)
    result.trials += renumbered(other.trials)
    result.blocks += [block for block in other.blocks if block.case in cases]
    result.skips += [skip for skip in other.skips if skip.case in cases]
    result.pictures += [picture for picture in other.pictures if picture.case in cases]
    result.finished += [name for name in other.finished if name in cases]
    result.judges = result.judges or other.judges
    if result.cases[-1].name in cases:
        result.summary.capacities = summary.capacities
    theirs = {case.name: case for case in other.cases}
    for case in (case for case in result.cases if case.name in cases):
        case.host = theirs[case.name].host
        result.summary.replace_case(
            case.name,
            (row for row in summary.metrics if row.case == case.name),
            (row for row in summary.checks if row.case == case.name),
            (row for row in summary.cases if row.case == case.name),
        )
    order = [case.name for case in result.cases]
    for rows in (result.summary.metrics, result.summary.checks, result.summary.cases):
        rows.sort(key=lambda row: order.index(row.case))
    recorder.warn(*(warning for warning in summary.warnings if warning != UNFINISHED))
