"""`abreast run` from end to end: suite, plan, trials, result, reports."""

import contextlib
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from abreast import machine
from abreast.errors import AbreastError, BadInput, Interrupted, ModelUnfit
from abreast.files import protect_foreign_file
from abreast.measure.hazards import hazards
from abreast.measure.lineup import log_path
from abreast.measure.plan import PlannedCase, PlannedTarget, plan_cases, plan_targets
from abreast.measure.records import Trial
from abreast.measure.rounds import measure
from abreast.report import terminal
from abreast.report.progress import ProgressBar
from abreast.report.text import MARK, counted, printable
from abreast.results.paths import RunPaths, claim, make_writable_folder
from abreast.results.recorder import Recorder
from abreast.results.schema import Result
from abreast.suite.load import Suite, load_suite


def run(
    suite_name: str,
    overrides: Mapping[str, Any],
    *,
    command: str,
    output: Path | None,
    profiles: Path | None,
    out: Console,
) -> tuple[Result, AbreastError | None]:
    """Once engines are under way, an error comes back beside what was measured before it."""
    suite = load_suite(suite_name, overrides, cuda=bool(machine.gpus()))
    targets, warnings = plan_targets(suite)
    if profiles:
        make_writable_folder(profiles, "--profile")
    paths = claim(output, suite.name)
    cases, notes = _prepare(suite, targets, paths)
    warnings += notes + hazards()
    log = terminal.console(stderr=True)
    terminal.print_warnings(log, warnings)

    recorder = Recorder(paths.result, suite.name, command, targets, cases, warnings)
    result = recorder.result
    tokens = sum(case.workload.output_tokens * case.settings.measure.repeats for case in cases)
    error: AbreastError | None = None
    try:
        with ProgressBar(log, tokens * len(targets), suite.settings.budget) as progress:
            records = measure(targets, cases, logs=paths.logs, profiles=profiles, progress=progress)
            with contextlib.closing(records):
                for record in records:
                    recorder.add(record)
                    if isinstance(record, Trial):
                        progress.finished(record)
    except AbreastError as failure:
        error = failure
    except KeyboardInterrupt:
        error = Interrupted(f"Interrupted after {counted(len(result.trials), 'trial')}.")
    recorder.finish(error)

    shown = [*warnings, str(error)]
    terminal.print_warnings(log, [w for w in result.summary.warnings if w not in shown])
    if result.trials:
        _report(result, paths, out)
    return result, error


def _prepare(
    suite: Suite, targets: list[PlannedTarget], paths: RunPaths
) -> tuple[list[PlannedCase], list[str]]:
    try:
        for report in (paths.markdown, paths.plot):
            protect_foreign_file(report, MARK)
        return plan_cases(suite)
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


def _report(result: Result, paths: RunPaths, out: Console) -> None:
    from abreast.report import export  # pandas and matplotlib stay out of memory while engines run

    files = [paths.result, *export.write([result], "markdown", paths.markdown)]
    terminal.print_result(out, result)
    for file in (*files, *(profile.path for profile in result.profiles)):
        out.print(f"Wrote {printable(str(file))}", soft_wrap=True)
