"""What `run` and `compare` share: the plan before measuring, and the reports after it."""

import contextlib
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from abreast.errors import AbreastError, BadInput, Interrupted, ModelUnfit
from abreast.measure.lineup import log_path
from abreast.plan.cases import PlannedCase, PlannedTarget, plan_cases, plan_targets
from abreast.report import terminal
from abreast.report.text import MARK
from abreast.results import store
from abreast.results.differences import differences
from abreast.results.paths import RunPaths, claim, make_writable_folder
from abreast.results.recorder import Recorder
from abreast.results.schema import Result
from abreast.suite.load import Suite
from abreast.system.files import protect_foreign_file
from abreast.system.interference import interference
from abreast.system.text import counted, printable


@dataclass(frozen=True)
class Plan:
    targets: list[PlannedTarget]
    cases: list[PlannedCase]
    paths: RunPaths
    warnings: list[str]


def plan(
    suite: Suite,
    output: Path | None,
    profiles: Path | None,
    *,
    junit: bool = False,
    timed: bool = True,
) -> Plan:
    targets, warnings = plan_targets(suite)
    if profiles and not timed:
        raise BadInput("A node's profiles would be lost; leave out --profile or --ray.")
    if profiles:
        make_writable_folder(profiles, "--profile")
    paths = claim(output, suite.name)
    try:
        for report in (paths.markdown, paths.plot, *([paths.junit] if junit else [])):
            protect_foreign_file(report, MARK)
        cases, notes = plan_cases(suite)
    except ModelUnfit as error:
        # The log keeps the whole cause, such as the hub's answer, that the sentence cuts short.
        log = log_path(paths.logs, 0, targets[0].target)
        log.write_text("".join(traceback.format_exception(error)), "utf-8", "backslashreplace")
        names = " and ".join(entry.target.text for entry in targets)
        raise BadInput(f"Cannot start {names}: {error}", log) from None
    except BaseException:
        with contextlib.suppress(OSError):
            paths.logs.rmdir()
        raise
    return Plan(targets, cases, paths, warnings + notes + (interference() if timed else []))


def carry_out(
    plan: Plan, recorder: Recorder, measure: Callable[[Console], None], out: Console
) -> AbreastError | None:
    """An error comes back only after what was measured before it has been saved and shown."""
    log, result = terminal.console(stderr=True), recorder.result
    terminal.print_warnings(log, plan.warnings)
    error: AbreastError | None = None
    try:
        measure(log)
    except AbreastError as failure:
        error = failure
    except KeyboardInterrupt:
        done = (result.summary.checks, "check") if result.checks_only else (result.trials, "trial")
        resumes = len(plan.cases) > 1 and (result.finished or result.blocks)
        way = f"; to go on, run it again with --output {plan.paths.result}" if resumes else ""
        error = Interrupted(f"Interrupted after {counted(len(done[0]), done[1])}{way}.")
    result.differences = differences(result, plan.cases)
    recorder.finish(error)

    shown = [*plan.warnings, str(error)]
    terminal.print_warnings(log, [w for w in result.summary.warnings if w not in shown])
    if result.has_findings:
        _report(result, plan.paths, out)
    return error


def publish(result: Result, output: Path | None, out: Console) -> None:
    """Saves and shows a result that was not measured here."""
    paths = claim(output, result.suite)
    with contextlib.suppress(OSError):
        paths.logs.rmdir()
    protect_foreign_file(paths.markdown, MARK)
    store.save(result, paths.result)
    terminal.print_warnings(terminal.console(stderr=True), result.summary.warnings)
    _report(result, paths, out)


def _report(result: Result, paths: RunPaths, out: Console) -> None:
    from abreast.report import export  # pandas and matplotlib stay out of memory while engines run

    files = [paths.result, *export.write([result], "markdown", paths.markdown)]
    if result.gate or result.checks_only:
        files += export.write([result], "junit", paths.junit)
    terminal.print_result(out, result)
    for file in (*files, *(profile.path for profile in result.profiles if profile.path)):
        out.print(f"Wrote {printable(str(file))}", soft_wrap=True)
