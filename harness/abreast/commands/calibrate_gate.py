"""Calibrating the gate: comparisons whose right answer is known, saved as they end."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from abreast.analysis.calibration import RERUNS, calibration_figures
from abreast.commands.calibrate_whole import whole_gates
from abreast.errors import BadInput, Interrupted, explained
from abreast.gate.budget import TimeLimit, cases_wanted
from abreast.gate.decision import decide
from abreast.gate.noise_memory import recall, remember
from abreast.gate.spare_core import leaving_a_core_free
from abreast.measure.pacing import FreshLaunches
from abreast.measure.schedule import Schedule
from abreast.plan.plan import Plan, calibration_digest, make_plan
from abreast.plan.scenarios import Scenario
from abreast.recording.invocation import Invocation
from abreast.report.blocks import Paragraph
from abreast.report.calibration import calibration_blocks, comparison_line, whole_gate_line
from abreast.report.terminal import print_blocks, print_warnings
from abreast.results import store
from abreast.results.experiments import (
    HARMLESS,
    UNCHANGED,
    Calibration,
    CheckCalibration,
    Comparison,
    resume_calibration,
)
from abreast.results.host import Host
from abreast.results.records import OfCase
from abreast.results.result import Result
from abreast.results.store import ResultFiles
from abreast.system.files import make_writable_folder
from abreast.system.machine import interference
from abreast.system.terminal import Progress, console
from abreast.system.text import printable
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import Slowdown, Target, parse_slowdown

# One core, a fifth of the time, in bursts of 0.1 s on average. It ends when its input does.
_BURSTS = """
import random, select, sys, time
while not select.select([sys.stdin], [], [], random.expovariate(1 / 0.4))[0]:
    end = time.monotonic() + min(random.expovariate(1 / 0.1), 2)
    while time.monotonic() < end:
        pass
"""


OUT_OF_TIME = "The time limit has passed; run the same command to go on."


class Effort(NamedTuple):
    """How much to calibrate."""

    comparisons: int  # of each kind, earlier ones included
    faults: Sequence[str] | None
    time_limit: TimeLimit  # nothing starts after it


@contextmanager
def reported(
    call: Invocation, calibration: Calibration | CheckCalibration, path: Path
) -> Iterator[None]:
    """Prints the calibration however the work inside ends, and gives its figures to any error."""
    make_writable_folder(path.parent, "--output")
    try:
        yield
    except (Exception, KeyboardInterrupt) as failure:
        error = explained(failure)
        if isinstance(error, Interrupted):
            error = Interrupted("Interrupted; run the same command to go on.")
        error.figures = calibration_figures(calibration)
        raise error from None
    finally:
        if call.out:
            saved = [Paragraph(f"Saved in {path}")] if path.is_file() else []
            print_blocks(call.out, [*calibration_blocks(calibration), *saved])


def calibrate_gate(call: Invocation, effort: Effort, busy: bool) -> Calibration:
    """Compares the suite's first target with itself until there are enough of each kind.

    The main workload alone comes first, unchanged and slowed. Then comes the whole gate.
    """
    suite = call.read_suite(compare=True)
    kinds = _kinds(effort.faults, suite.settings.margin)
    is_whole = bool(suite.scenarios) if effort.faults is None else HARMLESS in effort.faults
    text = (suite.settings.targets or ["transformers"])[0]
    plan, host = make_plan(suite.with_targets([text, text])), Host.here()
    if any(case.slowdown_for(plan.targets[0]).share for case in plan.cases):
        raise BadInput("The target has a fault of its own; leave it out, and pass --fault instead.")
    fresh = Calibration(
        digest=calibration_digest(plan.targets[0].text, plan.cases, host),
        suite=suite.name,
        target=plan.targets[0].text,
        model=plan.main.checkpoint.name,
        margin=suite.settings.margin,
        budget_s=plan.gate().budget_s,
        host=host,
    )
    path = call.output or Path("results", f"calibration-{fresh.digest[:8]}.json")
    calibration = resume_calibration(fresh, path)
    work = _Work(calibration, ResultFiles(path), effort, kinds, is_whole, busy)
    print_warnings(work.log, plan.warnings + interference() if work.kinds_left() else [])
    neighbour = busy_neighbour() if busy and work.is_left() else nullcontext()
    with work.files.locked(), reported(call, calibration, path), neighbour:
        work.time_the_main_workload(plan)
        work.run_whole_gates(call, plan.targets[0])
    if work.is_left() and call.out:
        call.out.print(OUT_OF_TIME)
    return calibration


@dataclass
class _Work:
    """What a calibration still lacks. Each comparison is saved as it ends."""

    calibration: Calibration
    files: ResultFiles
    effort: Effort
    kinds: list[str]
    is_whole: bool
    busy: bool

    def __post_init__(self) -> None:
        self.log, self._wanted = console(stderr=True), self.effort.comparisons

    def kinds_left(self) -> list[str]:
        return [fault for fault in self.kinds if self._done(fault) < self._wanted]

    def is_left(self) -> bool:
        return bool(self.kinds_left()) or (self.is_whole and self._wholes() < self._wanted)

    def time_the_main_workload(self, plan: Plan) -> None:
        bar = Progress(self.log, self._wanted * len(self.kinds))
        with bar, Launcher(self.files.logs) as launcher:
            while self.kinds_left() and self.effort.time_limit.left_s > 0:
                bar.count(sum(min(self._done(fault), self._wanted) for fault in self.kinds))
                timed, notices = leaving_a_core_free(plan)
                print_warnings(self.log, [notice.text for notice in notices])
                for last in _one_of_each(timed, self.kinds_left(), self.busy, launcher):
                    self.calibration.comparisons.append(last)
                    store.save(self.calibration, self.files.result)
                    self.log.print(comparison_line(last, self._done(last.fault), self._wanted))

    def run_whole_gates(self, call: Invocation, target: Target) -> None:
        earlier = self.calibration.whole_gates
        with closing(whole_gates(call, target, earlier, self.busy, self.files.logs)) as gates:
            while self.is_left() and self.effort.time_limit.left_s > 0:
                earlier.append(whole := next(gates))
                store.save(self.calibration, self.files.result)
                self.log.print(printable(whole_gate_line(whole, self._wholes(), self._wanted)))

    def _done(self, fault: str) -> int:
        return sum((c.fault, c.busy) == (fault, self.busy) for c in self.calibration.comparisons)

    def _wholes(self) -> int:
        return sum(each.busy == self.busy for each in self.calibration.whole_gates)


def _one_of_each(
    plan: Plan, faults: Sequence[str], busy: bool, launcher: Launcher
) -> Iterator[Comparison]:
    """A slowdown is planted trial by trial, so the comparisons can share their launches."""
    plans = {
        f: replace(plan, cases=[_plant(c, f, plan.targets[1]) for c in plan.cases]) for f in faults
    }
    results = {fault: each.new_result("compare", "", each.gate()) for fault, each in plans.items()}
    by_case = {case.name: result for result in results.values() for case in result.cases}
    # Case by case, so that the copies of one stay on one launch.
    every = [c for copies in zip(*(p.cases for p in plans.values()), strict=True) for c in copies]
    first = results[faults[0]]
    for fault, result in results.items():
        result.usual_noise += recall(plans[fault], result)
    pacing = FreshLaunches(by_case)
    schedule = Schedule(replace(plan, cases=every), launcher, pacing, first, reruns=RERUNS)
    while results:
        for record in schedule.measure([n for r in results.values() for n in cases_wanted(r)]):
            owners = [by_case[record.case]] if isinstance(record, OfCase) else results.values()
            for result in owners:
                result.add(record)
        if not first.can.is_timed:
            raise BadInput("Emulated timing is never gated; calibrate on a GPU, or another target.")
        for fault, result in list(results.items()):
            result.summary = decide(result)
            if not cases_wanted(result):
                results.pop(fault).status = "complete"
                if fault == faults[0]:  # the others share its launches
                    remember(plans[fault], result)
                measured = (case.case for case in result.summary.cases)
                usual = [(schedule.reruns[name, 0], schedule.reruns[name, 1]) for name in measured]
                yield _comparison(fault, busy, result, usual)


def _plant(case: Scenario, fault: str, candidate: Target) -> Scenario:
    planted = {} if fault == UNCHANGED else {candidate.name: parse_slowdown(fault)}
    return replace(case, name=f"{case.name} ({fault})", planted=planted)


def _comparison(
    fault: str, busy: bool, result: Result, usual: list[tuple[list[float], list[float]]]
) -> Comparison:
    summary = decide(result)
    metric = min(summary.metrics, key=lambda metric: not metric.gated)
    case = next(each for each in summary.cases if each.case == metric.case)
    assert summary.verdict != "error"
    return Comparison(
        fault=fault,
        busy=busy,
        ended=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        engine_version=result.launches[0].version,
        verdict=summary.verdict,
        speedup=metric.speedup or 1,
        interval=metric.interval,
        launch_speedups=metric.launch_speedups,
        measured_s=sum(case.measured_s for case in summary.cases),
        round_noise=case.round_noise,
        launch_noise=case.launch_noise,
        back_to_back_s=usual,
    )


def _kinds(faults: Sequence[str] | None, margin: float) -> list[str]:
    """Returns each fault in one spelling, so that a resumed calibration counts them together."""
    planted = [Slowdown(margin), Slowdown(margin, rare=True)]
    if faults is not None:
        if not (faults := [fault for fault in faults if fault != HARMLESS]):
            return []
        planted = [parse_slowdown(fault) for fault in faults if fault.lower() != UNCHANGED]
    return list(dict.fromkeys([UNCHANGED, *(str(fault) for fault in planted if fault.share)]))


@contextmanager
def busy_neighbour() -> Iterator[int]:
    """Runs a bursty process beside the engines, as on a shared runner, and yields its id."""
    command = [sys.executable, "-I", "-c", _BURSTS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process.pid
        finally:
            process.kill()
