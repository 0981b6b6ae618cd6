"""`abreast calibrate`: comparisons until there are enough of each kind, saved as they end."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from rich.console import Console

from abreast.calibrate import records, tables
from abreast.calibrate.batch import one_of_each
from abreast.calibrate.neighbour import busy_neighbour
from abreast.calibrate.records import UNCHANGED, Calibration
from abreast.compare import gate_terms
from abreast.errors import AbreastError, BadInput, Interrupted
from abreast.plan.cases import PlannedCase, PlannedTarget, plan_cases, plan_targets
from abreast.report import terminal
from abreast.report.progress import Bar
from abreast.results.paths import RunPaths, make_writable_folder
from abreast.results.recorder import this_host
from abreast.suite import quantities
from abreast.suite.load import Suite
from abreast.system.interference import interference
from abreast.system.text import printable
from abreast.targets.syntax import Slowdown, parse_slowdown


def calibrate(
    suite: Suite,
    *,
    comparisons: int,
    faults: Sequence[str] | None,
    busy: bool,
    time_limit: str | None,
    output: Path | None,
    out: Console,
) -> tuple[Calibration, AbreastError | None]:
    deadline = time.monotonic() + seconds_allowed(time_limit)
    kinds = _kinds(faults, suite.settings.margin)
    targets, cases, warnings = _plan(suite)
    text = targets[0].target.text
    host = this_host()
    fresh = Calibration(
        digest=records.digest(text, cases, host),
        suite=suite.name,
        target=text,
        model=cases[0].checkpoint.name,
        margin=suite.settings.margin,
        budget_s=gate_terms(cases).budget_s,
        host=host,
    )
    path = output or Path("results", f"calibration-{fresh.digest[:8]}.json")
    calibration = records.resume(fresh, path)
    make_writable_folder(path.parent, "--output")

    def done() -> Counter[str]:
        return Counter(c.fault for c in calibration.comparisons if c.busy == busy)

    def missing() -> list[str]:
        return [fault for fault in kinds if done()[fault] < comparisons]

    log = terminal.console(stderr=True)
    terminal.print_warnings(log, warnings + interference() if missing() else [])
    error: AbreastError | None = None
    try:
        with ExitStack() as stack:
            if busy and missing():
                stack.enter_context(busy_neighbour())
            bar = stack.enter_context(Bar(log, comparisons * len(kinds)))
            while missing() and time.monotonic() < deadline:
                bar.count(sum(min(done()[fault], comparisons) for fault in kinds))
                batch = one_of_each(
                    missing(),
                    targets,
                    cases,
                    busy=busy,
                    logs=RunPaths(path).logs,
                    announce=bar.show,
                )
                for comparison in stack.enter_context(closing(batch)):
                    calibration.comparisons.append(comparison)
                    records.save(calibration, path)
                    log.print(tables.line(calibration, comparisons))
    except AbreastError as failure:
        error = failure
    except KeyboardInterrupt:
        error = Interrupted("Interrupted; run the same command to go on.")
    tables.print_calibration(out, calibration)
    if calibration.comparisons:
        out.print(f"Saved in {printable(str(path))}", soft_wrap=True)
    if missing() and not error:
        out.print("The time limit has passed; run the same command to go on.")
    return calibration, error


def _plan(suite: Suite) -> tuple[list[PlannedTarget], list[PlannedCase], list[str]]:
    text = (suite.settings.targets or ["transformers"])[0]
    targets, _ = plan_targets(suite.with_targets([text, text]))
    cases, warnings = plan_cases(suite)
    if any(case.slowdown_for(targets[0].target).share for case in cases):
        raise BadInput("The target has a fault of its own; leave it out, and pass --fault instead.")
    return targets, cases, warnings


def _kinds(faults: Sequence[str] | None, margin: float) -> list[str]:
    """Each in one spelling, so that a resumed calibration counts them together."""
    planted = [Slowdown(margin), Slowdown(margin, rare=True)]
    if faults is not None:
        planted = [parse_slowdown(fault) for fault in faults if fault.lower() != UNCHANGED]
    return list(dict.fromkeys([UNCHANGED, *(str(fault) for fault in planted if fault.share)]))


def seconds_allowed(time_limit: str | None) -> float:
    try:
        return float("inf") if time_limit is None else quantities.seconds(time_limit)
    except ValueError as error:
        raise BadInput(f"--time-limit {time_limit!r} {error}.") from None
