"""The calibration of the output checks, as tables."""

from collections.abc import Iterator
from typing import Any

from abreast.calibrate.records import CheckCalibration, CheckRun
from abreast.engine.faults.planting import HARMLESS
from abreast.report.tables import Table

_MOST_NAMED = 3


def counts(calibration: CheckCalibration) -> dict[str, Any]:
    faults, right = _split(calibration)
    return {
        "faults": [run.model_dump() for run in faults],
        "right_runs": len(right),
        "false_alarms": sum(bool(run.failed) for run in right),
    }


def sections(calibration: CheckCalibration) -> Iterator[tuple[str, Table]]:
    faults, right = _split(calibration)
    if faults:
        ours, exact, top_5 = _alarms(faults)
        yield (
            f"Of {len(faults)} planted faults on {calibration.model}, the checks caught {ours}, "
            f"exact matching {exact}, and a top-5 comparison {top_5}.",
            Table(
                ["Area", "Fault", "Caught by", "Exact matching", "Top 5"],
                [_fault_row(run) for run in sorted(faults, key=lambda run: run.area)],
                5,
            ),
        )
    if right:
        ours, exact, top_5 = _alarms(right)
        rows = []
        for change in dict.fromkeys(run.change for run in right):
            runs = [run for run in right if run.change == change]
            used = max(run.tolerance_used for run in runs)
            rows.append([change, str(len(runs)), *map(str, _alarms(runs)), f"{used:.0%}"])
        yield (
            f"In {len(right)} runs of right engines, the checks gave {ours} false alarms, exact "
            f"matching {exact}, and a top-5 comparison {top_5}.",
            Table(
                ["Change", "Runs", "Checks", "Exact matching", "Top 5", "Tolerance used"], rows, 1
            ),
        )


def _split(calibration: CheckCalibration) -> tuple[list[CheckRun], list[CheckRun]]:
    runs = calibration.runs
    return [r for r in runs if r.area != HARMLESS], [r for r in runs if r.area == HARMLESS]


def _alarms(runs: list[CheckRun]) -> tuple[int, int, int]:
    return (
        sum(bool(run.failed) for run in runs),
        sum(run.exact_alarm for run in runs),
        sum(run.top_5_alarm for run in runs),
    )


def _fault_row(run: CheckRun) -> list[str]:
    # Those that need no baseline first.
    names = sorted(run.failed, key=lambda name: name == "matches-baseline")
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    usual = ("caught" if alarm else "missed" for alarm in (run.exact_alarm, run.top_5_alarm))
    return [run.area, run.change, ", ".join(names[:_MOST_NAMED]) + more or "MISSED", *usual]
