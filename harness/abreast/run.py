"""`abreast run`: a fixed number of rounds of any number of targets, with no verdict."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from abreast import pipeline
from abreast.audit import Audit, draw_pictures
from abreast.errors import AbreastError
from abreast.measure.records import Trial
from abreast.measure.rounds import measure
from abreast.measure.subject import Processes
from abreast.report.progress import ProgressBar
from abreast.results.recorder import Recorder, new_result
from abreast.results.schema import Result
from abreast.suite.load import Suite


def run(
    suite: Suite, *, command: str, output: Path | None, profiles: Path | None, out: Console
) -> tuple[Result, AbreastError | None]:
    plan = pipeline.plan(suite.with_control(), output, profiles)
    targets, cases = plan.targets, plan.cases
    result = new_result(suite.name, command, targets, cases, plan.warnings)
    recorder = Recorder(result, plan.paths.result)
    tokens = sum(case.output_tokens * case.settings.measure.repeats for case in cases)

    def rounds(log: Console) -> None:
        with ProgressBar(log, tokens * len(targets), suite.settings.budget) as bar:
            records = measure(targets, cases, logs=plan.paths.logs, profiles=profiles, progress=bar)
            with contextlib.closing(records):
                for record in records:
                    recorder.add(record)
                    if isinstance(record, Trial):
                        bar.finished(record)
            if any(case.checkpoint.image for case in cases):
                _inspect_images(plan, recorder, bar.announce)

    return result, pipeline.carry_out(plan, recorder, rounds, out)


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
