"""`abreast calibrate determinism`: the faults that the checks catch, and their false alarms."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from abreast.calibrate import output_tables, records
from abreast.calibrate.output_faults import calibrate_checks, planted
from abreast.calibrate.records import CheckCalibration
from abreast.calibrate.repeat import seconds_allowed
from abreast.errors import AbreastError, BadInput, Interrupted
from abreast.plan.cases import plan_cases
from abreast.report import terminal
from abreast.results.paths import make_writable_folder
from abreast.results.recorder import this_host
from abreast.suite.load import Suite
from abreast.system.text import printable
from abreast.targets.syntax import parse_targets


def calibrate_outputs(
    suite: Suite,
    *,
    comparisons: int,
    faults: Sequence[str] | None,
    time_limit: str | None,
    output: Path | None,
    out: Console,
) -> tuple[dict[str, Any], AbreastError | None]:
    deadline = time.monotonic() + seconds_allowed(time_limit)
    [target] = parse_targets(suite.settings.targets[:1])
    if target.spec.package != "abreast" or "fault" in target.options:
        raise BadInput("Faults are planted in an unchanged builtin only; pass --target builtin.")
    names = planted(faults)
    cases, _ = plan_cases(suite)
    digest = records.digest(target.text, cases[:1], this_host())
    path = output or Path("results", f"calibration-of-checks-{digest[:8]}.json")
    fresh = CheckCalibration(digest=digest, model=cases[0].checkpoint.name)
    calibration = records.resume(fresh, path)
    make_writable_folder(path.parent, "--output")
    error: AbreastError | None = None
    finished = True
    try:
        finished = calibrate_checks(
            suite,
            calibration,
            faults=names if comparisons else [],
            right_runs=comparisons,
            deadline=deadline,
            path=path,
            log=terminal.console(stderr=True),
        )
    except AbreastError as failure:
        error = failure
    except KeyboardInterrupt:
        error = Interrupted("Interrupted; run the same command to go on.")
    for sentence, table in output_tables.sections(calibration):
        out.print(printable(sentence), style="bold")
        terminal.print_table(out, table)
    if calibration.runs:
        out.print(f"Saved in {printable(str(path))}", soft_wrap=True)
    if not finished:
        out.print("The time limit has passed; run the same command to go on.")
    return output_tables.counts(calibration), error
