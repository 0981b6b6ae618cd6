"""Calibrating the output checks: every planted fault, then right engines under many seeds."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from abreast.calibrate import records, usual_checks
from abreast.calibrate.records import CheckCalibration, CheckRun
from abreast.checks.baseline import matches_baseline
from abreast.checks.catalog import CHECKS
from abreast.checks.inspection import Inspection
from abreast.checks.judges import Judges
from abreast.engine.faults import FAULTS
from abreast.engine.faults.planting import GUIDANCE, HARMLESS
from abreast.errors import BadInput, suggest
from abreast.measure.subject import Processes
from abreast.plan.cases import PlannedCase, plan_cases, plan_targets
from abreast.report.progress import Bar
from abreast.results.findings import Golden
from abreast.results.paths import RunPaths
from abreast.suite.load import Suite

# Each against the unchanged engine, on the same seed.
RIGHT = {
    "no change": "",
    "bfloat16": "dtype=bfloat16",
    "other kernels": "kernels=plain",
    "other thread count": "env.OMP_NUM_THREADS={other_threads},env.OMP_WAIT_POLICY=PASSIVE",
    "other random stream": "fault=other-random-stream",
}


def planted(names: Sequence[str] | None) -> list[str]:
    known = [name for name, fault in FAULTS.items() if fault.area not in (HARMLESS, GUIDANCE)]
    for name in names or ():
        if name not in (*known, records.UNCHANGED):
            raise BadInput(f"Unknown --fault {name!r}; {suggest(name, known)}")
    return [name for name in known if names is None or name in names]


def calibrate_checks(
    suite: Suite,
    calibration: CheckCalibration,
    *,
    faults: Sequence[str],
    right_runs: int,
    deadline: float,
    path: Path,
    log: Console,
) -> bool:
    """Adds the runs that are missing, and saves each. False if the time ran out first."""
    first = suite.settings.workload.seed
    wanted = [(name, first) for name in faults]
    seeded = ((change, seed) for seed in itertools.count(first) for change in RIGHT)
    wanted += itertools.islice(seeded, right_runs)
    done = {(run.change, run.seed) for run in calibration.runs}
    missing = sorted((each for each in wanted if each not in done), key=lambda each: each[1])
    with Processes(RunPaths(path).logs) as processes, Bar(log, len(missing)) as bar:
        runner = _Runner(suite, processes)
        for count, (change, seed) in enumerate(missing):
            if time.monotonic() > deadline:
                return False
            bar.count(count)
            bar.announce(f"{change}, seed {seed}")
            calibration.runs.append(runner.run(change, seed))
            records.save(calibration, path)
    return True


class _Runner:
    def __init__(self, suite: Suite, processes: Processes) -> None:
        self._suite, self._processes = suite, processes
        self._judges = Judges(processes, _needs_reference)
        self._seed: int | None = None

    def run(self, change: str, seed: int) -> CheckRun:
        if seed != self._seed:
            self._run_baseline(seed)
        options = RIGHT.get(change, f"fault={change}").format(
            other_threads=1 + (self._threads == 1)
        )
        with self._inspection(options) as inspection:
            bench = inspection.benches[0]
            bench.judge.largest_error = 0
            found = list(inspection.run([matches_baseline(self._golden), *CHECKS.values()]))
            usual = usual_checks.run(bench, self._asked)
        exact, top_5 = usual_checks.alarms(self._asked, self._usual, usual)
        return CheckRun(
            change=change,
            area=FAULTS[change].area if change in FAULTS else HARMLESS,
            seed=seed,
            failed=[check.name for check in found if check.status == "failed"],
            exact_alarm=exact,
            top_5_alarm=top_5,
            tolerance_used=bench.judge.largest_error / bench.judge.rounding.tolerance,
        )

    def _run_baseline(self, seed: int) -> None:
        self._seed, self._cases = seed, list(self._seeded(seed))
        self._judges.made.clear()  # each seed measures its own tolerance, as a check does
        with self._inspection("") as inspection:
            self._threads = inspection.launch.threads
            self._golden: list[Golden] = list(inspection.golden())
            self._asked = usual_checks.batches(inspection.benches[0])
            self._usual = usual_checks.run(inspection.benches[0], self._asked)

    def _seeded(self, seed: int) -> Iterator[PlannedCase]:
        case = self._suite.cases[0]
        workload = case.settings.workload.model_copy(update={"seed": seed})
        case = replace(case, settings=case.settings.model_copy(update={"workload": workload}))
        yield from plan_cases(replace(self._suite, cases=[case]))[0]

    def _inspection(self, options: str) -> Inspection:
        text = f"{self._suite.settings.targets[0]},{options}"
        [entry], _ = plan_targets(self._suite.with_targets([text]))
        quiet = lambda _: None  # noqa: E731
        return Inspection(
            entry, 0, self._cases, self._processes, self._judges, quiet, shrinks_left=0
        )


def _needs_reference(warning: str) -> None:
    raise BadInput(warning)
