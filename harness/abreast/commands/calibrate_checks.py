"""Calibrating the checks: the faults that they catch, and their false alarms.

Beside them stand two usual practices, exact matching and vLLM's top-5 comparison. They get the
requests and the engine options of our own checks, the long sampling runs aside.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from abreast.checks import probes as ask
from abreast.checks.catalog import CHECKS, matches_baseline
from abreast.checks.checker import Checker
from abreast.checks.judges import Judges
from abreast.checks.under_test import EngineUnderTest
from abreast.commands.calibrate_gate import OUT_OF_TIME, Effort, reported
from abreast.engine.faults.planting import FAULTS, GUIDANCE, HARMLESS
from abreast.errors import BadInput, suggest
from abreast.plan.plan import calibration_digest, make_plan
from abreast.plan.scenarios import plan_scenarios
from abreast.recording.invocation import Invocation
from abreast.results import store
from abreast.results.experiments import (
    RIGHT_ENGINE,
    UNCHANGED,
    CheckCalibration,
    CheckRun,
    resume_calibration,
)
from abreast.results.findings import Answer, Answers, Probe
from abreast.results.host import Host
from abreast.results.records import first_difference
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
    (case, *_), _ = plan_scenarios(suite)
    digest = calibration_digest(target.text, [case], Host.here())
    path = call.output or Path("results", f"calibration-of-checks-{digest[:8]}.json")
    fresh = CheckCalibration(digest=digest, model=case.checkpoint.name)
    calibration = resume_calibration(fresh, path)
    wanted = [(name, first) for name in faults] if effort.comparisons else []
    seeded = ((change, seed) for seed in itertools.count(first) for change in RIGHT)
    wanted += itertools.islice(seeded, effort.comparisons)
    done = {(run.change, run.seed) for run in calibration.runs}
    missing = sorted((each for each in wanted if each not in done), key=lambda each: each[1])
    bar, files = Progress(console(stderr=True), len(missing)), ResultFiles(path)
    with files.locked(), reported(call, calibration, path), bar, Launcher(files.logs) as launcher:
        runner = _Runner(suite, Judges(launcher))
        while missing and effort.time_limit.left_s > 0:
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
        other_threads = 2 if self._threads == 1 else 1
        options = RIGHT.get(change, f"fault={change}").format(other_threads=other_threads)
        checker = self._checker(options)
        judge = checker.engine.judge
        judge.largest_error = 0
        found = list(checker.run([matches_baseline(self._golden), *CHECKS.values()]))
        usual = _usual_answers(checker.engine, self._asked)
        exact, top_5 = _usual_alarms(self._asked, self._usual, usual)
        return CheckRun(
            change=change,
            area=FAULTS[change].area if change in FAULTS else RIGHT_ENGINE,
            seed=seed,
            failed=[check.name for check in found if check.outcome.violations],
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
        self._asked = _usual_batches(checker.engine)
        self._usual = _usual_answers(checker.engine, self._asked)

    def _checker(self, options: str) -> Checker:
        target = f"{self._suite.settings.targets[0]},{options}"
        plan = make_plan(self._seeded.with_targets([target]))
        checker = Checker(plan, plan.targets[0], plan.cases, self._judges, shrinks=0)
        if failure := checker.engine.judge.failure:
            raise BadInput(f"A calibration needs the reference model. {failure}")
        return checker


_TOP = 5

Batches = dict[str, list[Probe]]  # by variation
Run = dict[str, Answers]


def _usual_batches(engine: EngineUnderTest) -> Batches:
    """Returns the requests for the engine as it is, and for each variation."""

    def usable(probes: list[Probe]) -> list[Probe]:
        return engine.usable(probe.but(logprobs=_TOP) for probe in probes)

    company, stopping = ask.company(engine), ask.stopping(engine)
    rest = ask.neighbours(engine) + ask.penalties(engine) + ask.beams(engine)
    return {"": usable(company + stopping + rest)} | {
        name: usable(company + (stopping if name == "speculation" else company[::-1]))
        for name in engine.variations
    }


def _usual_answers(engine: EngineUnderTest, asked: Batches) -> Run:
    """Returns the answers under each variation, and stops the engine."""
    answers = {}
    for variation, probes in asked.items():
        engine.start(engine.variations.get(variation, {}))
        answers[variation] = engine.generate(probes)
    engine.stop()
    return answers


def _usual_alarms(asked: Batches, old: Run, new: Run) -> tuple[bool, bool]:
    """Returns whether exact matching fails, and whether the top-5 comparison does."""
    pairs = list(_pairs(asked, old, new))
    exact = any(ours.token_ids != theirs.token_ids for _, ours, theirs in pairs)
    greedy = [pair[1:] for pair in pairs if not (pair[0].temperature or pair[0].beam_width)]
    return exact, not all(_close(ours, theirs) for ours, theirs in greedy)


def _pairs(asked: Batches, old: Run, new: Run) -> Iterator[tuple[Probe, Answer, Answer]]:
    for variation, probes in asked.items():
        for probe, ours, theirs in zip(probes, old[variation], new[variation], strict=True):
            if probe.seeded:
                yield from ((probe, *pair) for pair in zip(ours, theirs, strict=False))


def _close(ours: Answer, theirs: Answer) -> bool:
    """At the first difference, each token is in the other's top 5. Lengths are not looked at."""
    at = first_difference(ours.token_ids, theirs.token_ids)
    if at is None or at >= min(len(ours.token_ids), len(theirs.token_ids)):
        return True
    return all(
        one.token_ids[at] in dict((other.top_logprobs or [])[at])
        for one, other in ((ours, theirs), (theirs, ours))
    )
