"""`abreast run`: a fixed number of rounds of any number of targets, with no verdict."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich.console import Console

from abreast import pipeline
from abreast.audit import Audit, draw_pictures
from abreast.cluster import spread
from abreast.errors import AbreastError
from abreast.measure.rounds import measure
from abreast.measure.subject import Processes
from abreast.report.progress import ProgressBar
from abreast.results.recorder import Recorder, new_result
from abreast.results.records import Trial
from abreast.results.resume import resume
from abreast.results.schema import Result
from abreast.suite.load import Suite


def run(
    suite: Suite,
    *,
    command: str,
    output: Path | None,
    out: Console,
    profiles: Path | None = None,
    ray: str | None = None,
) -> tuple[Result, AbreastError | None]:
    plan = pipeline.plan(suite.with_control(), output, profiles, timed=not ray)
    result = new_result(suite.name, command, plan.targets, plan.cases, plan.warnings)
    recorder = Recorder(result, plan.paths.result)
    plan.warnings.extend(resume(recorder, plan.paths.result))
    if ray:
        work = partial(spread, ray, partial(run, command=command), suite, plan, recorder)
    else:
        work = partial(_rounds, plan, recorder, profiles)
    return result, pipeline.carry_out(plan, recorder, work, out)


def _rounds(plan: pipeline.Plan, recorder: Recorder, profiles: Path | None, log: Console) -> None:
    result, targets = recorder.result, plan.targets
    cases = [case for case in plan.cases if case.name not in result.finished]
    tokens = sum(case.output_tokens * case.settings.measure.repeats for case in cases)
    with ProgressBar(log, tokens * len(targets), plan.cases[0].settings.budget) as bar:
        if cases:
            records = measure(targets, cases, plan.paths.logs, profiles, bar, len(result.launches))
            with contextlib.closing(records):
                for record in records:
                    recorder.add(record)
                    if isinstance(record, Trial):
                        bar.finished(record)
        if any(case.checkpoint.image for case in plan.cases):
            _inspect_images(plan, recorder, bar.announce)


def _inspect_images(
    plan: pipeline.Plan, recorder: Recorder, announce: Callable[[str], None]
) -> None:
    """One flipped near tie changes the rest of an image, so equality alone would say little."""
    baseline, *candidates = plan.targets
    with Processes(plan.paths.logs) as processes:
        for candidate in candidates:
            audit = Audit(plan, recorder, processes, announce, candidate, baseline)
            for case in plan.cases:
                audit.judge_trials(case)
            audit.conclude()
        draw_pictures(plan, recorder.result, processes, announce)
