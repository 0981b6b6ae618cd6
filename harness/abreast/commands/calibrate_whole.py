"""Calibrating the whole gate: its survey, scenarios, costs and checks, on harmless changes."""

import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from abreast.gate.change import change_of
from abreast.gate.flow import gate
from abreast.gate.harmless import changed, choose_place, scratch_clone
from abreast.gate.shortlist import Shortlist
from abreast.gate.sides import plan_comparison
from abreast.recording.invocation import Invocation
from abreast.report.progress import Bar
from abreast.results.experiments import WholeGate
from abreast.results.result import Result
from abreast.results.survey import LinesRun
from abreast.system.terminal import console
from abreast.targets.launcher import Launcher
from abreast.targets.overlay import Base
from abreast.targets.syntax import Target


def whole_gates(
    call: Invocation, target: Target, earlier: Sequence[WholeGate], busy: bool, folder: Path
) -> Generator[WholeGate, None, None]:
    """Runs the gate again and again, each time on a change that the growing `earlier` lacks.

    The changes are made in a copy of the target's package. A target that has none, or whose
    functions cannot be mapped, is compared with itself in every scenario. Each gate's result is
    written to `folder`, where the next takes its place unless it was no pass.
    """
    spec, entered, package = target.spec, dict[str, LinesRun](), Path()
    is_mapped = spec.sources and target.can.steps_when_told
    with ExitStack() as stack:
        call = replace(call, out=None, settings={**call.settings, "targets": [target.text] * 2})
        if is_mapped and (base := Base.of(target.python, spec.package)):
            package = stack.enter_context(scratch_clone(base, spec))
            call = _between_refs(call, target, package.parent)
            entered = _entered(call, folder)
        while True:
            alike = [each.change or "" for each in earlier if each.busy == busy]
            place = choose_place(package, entered, len(alike), alike)
            output = folder / f"gate-{sum(each.verdict != 'pass' for each in earlier) + 1}.json"
            output.unlink(missing_ok=True)  # or an interrupted gate would be resumed
            began = time.perf_counter()
            with changed(package, place) if place else nullcontext():
                result = gate(replace(call, output=output, everything=not place))
            yield _counted(result, str(place) if place else None, busy, time.perf_counter() - began)


def _between_refs(call: Invocation, target: Target, repo: Path) -> Invocation:
    _, comma, options = target.text.partition(",")
    sides = [f"{target.engine}@git:{ref}{comma}{options}" for ref in ("main", ".")]
    terms = {"git.repo": str(repo), "git.base_env": str(target.python), "git.build": None}
    return replace(call, settings={**call.settings, "targets": sides, **terms})


def _entered(call: Invocation, logs: Path) -> dict[str, LinesRun]:
    plan, _ = plan_comparison(call, lambda _: logs)
    if not (change := change_of(plan)):
        return {}
    wanted = plan.suite.settings.gate.scenarios or [c.name for c in plan.cases if not c.is_reserve]
    with Bar(console(stderr=True)) as bar, Launcher(logs, bar) as launcher:
        return Shortlist(replace(plan, is_eager=True), change).entered(wanted, launcher)


def _counted(result: Result, change: str | None, busy: bool, wall_s: float) -> WholeGate:
    summary = result.summary
    assert summary.verdict != "error"
    unmet = summary.that_are("broken") or summary.that_are("unknown")
    return WholeGate(
        change=change,
        busy=busy,
        ended=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        verdict=summary.verdict,
        has_run=bool(result.coverage and result.coverage.run_lines),
        scenarios=[case.case for case in summary.cases],
        obligations=len(summary.obligations),
        unmet=[f"{each.scenario}, {each.name}: {each.reason}" for each in unmet],
        wall_s=wall_s,
    )
