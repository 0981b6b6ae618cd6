"""Calibrating the checks: the faults that they catch, and their false alarms."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from abreast.checks.catalog import CHECKS, matches_baseline
from abreast.checks.checker import Checker
from abreast.checks.judge import Judges
from abreast.checks.usual_practice import usual_alarms, usual_answers, usual_batches
from abreast.commands.calibrate_gate import OUT_OF_TIME, Effort, reported
from abreast.commands.recording import Invocation
from abreast.engine.faults import FAULTS
from abreast.engine.faults.planting import GUIDANCE, HARMLESS
from abreast.errors import BadInput, suggest
from abreast.plan.cases import plan_cases
from abreast.plan.plan import calibration_digest, make_plan
from abreast.results import store
from abreast.results.experiments import (
    RIGHT_ENGINE,
    UNCHANGED,
    CheckCalibration,
    CheckRun,
    resume_calibration,
)
from abreast.results.result import Host
from abreast.results.store import ResultFiles
from abreast.suite.load import Suite
from abreast.system.terminal import Progress, console
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import parse_targets

# Each against the unchanged engine, on the same seed.
RIGHT = {
    "no change": "",
    "bfloat16": "dtype=bfloat16",
    "other kernels": "kernels=plain",
    "other thread count": "env.OMP_NUM_THREADS={other_threads},env.OMP_WAIT_POLICY=PASSIVE",
    "other random stream": "fault=other-random-stream",
}


def planted(names: Sequence[str] | None) -> list[str]:
    """Returns these faults, or all that a text model can show. Raises BadInput for others."""
    known = [name for name, fault in FAULTS.items() if fault.area not in (HARMLESS, GUIDANCE)]
    for name in names or ():
        if name not in (*known, UNCHANGED):
            raise BadInput(f"Unknown --fault {name!r}; {suggest(name, known)}")
    return [name for name in known if names is None or name in names]


def calibrate_checks(call: Invocation, effort: Effort) -> CheckCalibration:
    """Runs all checks on each planted fault, and then on right engines under many seeds."""
    suite = call.read_suite()
    [target] = parse_targets(suite.settings.targets[:1])
    if target.spec.package != "abreast" or "fault" in target.options:
        raise BadInput("Faults are planted in an unchanged builtin only; pass --target builtin.")
    first, faults = suite.settings.workload.seed, planted(effort.faults)
    cases, _ = plan_cases(suite)
    digest = calibration_digest(target.text, cases[:1], Host.here())
    path = call.output or Path("results", f"calibration-of-checks-{digest[:8]}.json")
    calibration = resume_calibration(
        CheckCalibration(digest=digest, model=cases[0].checkpoint.name), path
    )
    wanted = [(name, first) for name in faults] if effort.comparisons else []
    seeded = ((change, seed) for seed in itertools.count(first) for change in RIGHT)
    wanted += itertools.islice(seeded, effort.comparisons)
    done = {(run.change, run.seed) for run in calibration.runs}
    missing = sorted((each for each in wanted if each not in done), key=lambda each: each[1])
    bar, logs = Progress(console(stderr=True), len(missing)), ResultFiles(path).logs
    with reported(call, calibration, path), bar, Launcher(logs) as launcher:
        runner = _Runner(suite, Judges(launcher))
        while missing and time.monotonic() < effort.deadline:
            change, seed = missing.pop(0)
            bar.count(len(calibration.runs) - len(done))
            bar.announce(f"{change}, seed {seed}")
            calibration.runs.append(runner.run(change, seed))
            store.save(calibration, path)
    if missing and call.out:
        call.out.print(OUT_OF_TIME)
    return calibration


class _Runner:
    def __init__(self, suite: Suite, judges: Judges) -> None:
        self._suite, self._judges = suite, judges
        self._seed: int | None = None

    def run(self, change: str, seed: int) -> CheckRun:
        if seed != self._seed:
            self._run_baseline(seed)
        options = RIGHT.get(change, f"fault={change}").format(
            other_threads=1 + (self._threads == 1)
        )
        checker = self._checker(options)
        judge = checker.engine.judge
        judge.largest_error = 0
        found = list(checker.run([matches_baseline(self._golden), *CHECKS.values()]))
        usual = usual_answers(checker.engine, self._asked)
        exact, top_5 = usual_alarms(self._asked, self._usual, usual)
        return CheckRun(
            change=change,
            area=FAULTS[change].area if change in FAULTS else RIGHT_ENGINE,
            seed=seed,
            failed=[check.name for check in found if check.status == "failed"],
            exact_alarm=exact,
            top_5_alarm=top_5,
            tolerance_used=judge.largest_error / judge.rounding.tolerance,
        )

    def _run_baseline(self, seed: int) -> None:
        case = self._suite.cases[0]
        workload = case.settings.workload.model_copy(update={"seed": seed})
        case = replace(case, settings=case.settings.model_copy(update={"workload": workload}))
        self._seed, self._seeded = seed, replace(self._suite, cases=[case])
        self._judges.made.clear()  # each seed measures its own tolerance, as a check does
        checker = self._checker("")
        self._threads, self._golden = checker.engine.launch.threads, list(checker.golden())
        self._asked = usual_batches(checker.engine)
        self._usual = usual_answers(checker.engine, self._asked)

    def _checker(self, options: str) -> Checker:
        plan = make_plan(
            self._seeded.with_targets([f"{self._suite.settings.targets[0]},{options}"])
        )
        checker = Checker(plan, plan.targets[0], plan.cases, self._judges, shrinks=0)
        if failure := checker.engine.judge.failure:
            raise BadInput(f"A calibration needs the reference model. {failure}")
        return checker
