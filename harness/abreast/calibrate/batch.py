"""One comparison for each fault, on the same launches.

The worker plants a slowdown trial by trial, so the comparisons can share the cost of starting
engines. Each has its own trials and its own verdict, and no two with the same fault share a launch.
"""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from abreast.calibrate.records import UNCHANGED, Comparison
from abreast.compare import gate_terms
from abreast.measure.blocks import NO_TIDYING
from abreast.measure.jobs import job
from abreast.measure.lineup import Side
from abreast.measure.sweeps import Sweeps
from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results.gate import Gate
from abreast.results.recorder import new_result
from abreast.results.schema import Result
from abreast.stats.usual import RUNS
from abreast.targets.syntax import parse_slowdown


def one_of_each(
    faults: Sequence[str],
    targets: Sequence[PlannedTarget],
    cases: Sequence[PlannedCase],
    *,
    busy: bool,
    logs: Path,
    announce: Callable[[str], None],
) -> Generator[Comparison, None, None]:
    runs: dict[tuple[str, int], list[float]] = {}

    def back_to_back(case: PlannedCase, side: Side) -> None:
        work = job(case, side) | NO_TIDYING
        runs[case.name, side.position] = [
            side.worker.trial(work)["duration_s"] for _ in range(RUNS)
        ]

    planted = {fault: [_plant(case, fault, targets[1]) for case in cases] for fault in faults}
    gates = {
        fault: Gate(new_result("", "", targets, own, []), None, gate_terms(own))
        for fault, own in planted.items()
    }
    # Case by case, so that the copies of one stay on one launch.
    every = [case for copies in zip(*planted.values(), strict=True) for case in copies]
    sweeps = Sweeps(targets, every, logs=logs, announce=announce, visit=back_to_back)
    while gates:
        wanted = {name: most for gate in gates.values() for name, most in gate.wanted().items()}
        with contextlib.closing(sweeps.sweep(wanted)) as records:
            for record in records:
                case = getattr(record, "case", None)
                for fault, gate in gates.items():
                    if case is None or any(case == own.name for own in planted[fault]):
                        gate.add(record)
        for fault in [fault for fault, gate in gates.items() if not gate.wanted()]:
            gate = gates.pop(fault)
            gate.finish(None)
            usual = [(runs[case.name, 0], runs[case.name, 1]) for case in planted[fault]]
            yield _comparison(fault, busy, gate.result, usual)


def _plant(case: PlannedCase, fault: str, candidate: PlannedTarget) -> PlannedCase:
    planted = {} if fault == UNCHANGED else {candidate.target.name: parse_slowdown(fault)}
    return replace(case, name=f"{case.name} ({fault})", planted=planted)


def _comparison(
    fault: str, busy: bool, result: Result, usual: list[tuple[list[float], list[float]]]
) -> Comparison:
    summary = result.summary
    metric = min(summary.metrics, key=lambda metric: not metric.gated)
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
        round_noise=summary.cases[0].round_noise,
        launch_noise=summary.cases[0].launch_noise,
        back_to_back_s=usual,
    )
