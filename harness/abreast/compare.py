"""`abreast compare`: two targets abreast, launch after launch, until the verdict is known."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console

from abreast import pipeline
from abreast.audit import Audit, chosen_checks, draw_pictures
from abreast.checks.catalog import Check
from abreast.cluster import spread
from abreast.errors import AbreastError, BadInput
from abreast.measure.subject import Processes
from abreast.measure.sweeps import Sweeps
from abreast.plan.cases import PlannedCase, locator_for
from abreast.report.progress import BudgetBar
from abreast.results.gate import Gate
from abreast.results.recorder import new_result
from abreast.results.resume import resume
from abreast.results.schema import GateRecord, Result
from abreast.stats.sequential import ERROR_RATE
from abreast.suite.load import Suite
from abreast.targets.locate import engine_of

DEFAULT_BUDGET_S = 300.0


def compare(
    suite: Suite,
    *,
    command: str,
    output: Path | None,
    out: Console,
    profiles: Path | None = None,
    allow_inconclusive: bool = False,
    ray: str | None = None,
    cases_in_all: int | None = None,
) -> tuple[Result, AbreastError | None]:
    suite = _with_two_sides(suite)
    checks = chosen_checks(suite, otherwise=())
    plan = pipeline.plan(suite, output, profiles, junit=True, timed=not ray)
    result = new_result(suite.name, command, plan.targets, plan.cases, plan.warnings)
    terms = gate_terms(plan.cases, allow_inconclusive)
    terms.cases_in_all = cases_in_all
    gate = Gate(result, plan.paths.result, terms)
    plan.warnings.extend(resume(gate, plan.paths.result))
    if ray:
        on_a_node = partial(compare, command=command, cases_in_all=len(plan.cases))
        work = partial(spread, ray, on_a_node, suite, plan, gate)
    else:
        work = partial(_launches, plan, gate, checks, profiles)
    return result, pipeline.carry_out(plan, gate, work, out)


def _with_two_sides(suite: Suite) -> Suite:
    """With none named in an engine's own clone, its merge base and its working tree."""
    targets = suite.with_control().settings.targets
    if not targets and (engine := engine_of(locator_for(suite).repo)):
        targets = [f"{engine}@git:...", f"{engine}@git:."]
        suite = replace(suite, overridden=suite.overridden | {"targets"})
    if len(targets) != 2:
        raise BadInput(
            f"A comparison takes two targets, and the suite {suite.name} names "
            f"{len(targets) or 'none'}; pass --baseline TARGET and --candidate TARGET."
        )
    return suite.with_targets(targets)


def _launches(
    plan: pipeline.Plan, gate: Gate, checks: Sequence[Check], profiles: Path | None, log: Console
) -> None:
    result = gate.result
    assert result.gate
    with BudgetBar(log, result, result.gate.budget_s) as bar:
        sweeps = Sweeps(
            plan.targets,
            plan.cases,
            logs=plan.paths.logs,
            announce=bar.announce,
            profiles=profiles,
            launched=len(result.launches),
            closed=result.blocks,
        )
        while wanted := gate.wanted():
            with contextlib.closing(sweeps.sweep(wanted)) as records:
                for record in records:
                    gate.add(record)
                    bar.added(record)
        if result.gate.outputs and not gate.did_other_work():
            with Processes(plan.paths.logs) as processes:
                baseline, candidate = plan.targets
                audit = Audit(plan, gate, processes, bar.announce, candidate, baseline)
                for case in plan.cases:
                    audit.judge_trials(case)
                audit.run(checks)
                draw_pictures(plan, result, processes, bar.announce)


def gate_terms(cases: Sequence[PlannedCase], allow_inconclusive: bool = False) -> GateRecord:
    settings = cases[0].settings
    metrics = list(dict.fromkeys(settings.gate.metrics or settings.metrics[:1]))
    one_token = any(all(r.max_tokens == 1 for r in case.workload.requests) for case in cases)
    for name in metrics:
        if one_token and name.endswith(("tpot_ms", "itl_ms")):
            raise BadInput(
                f"{name} cannot be gated on outputs of one token; raise --output-len, "
                "or choose other gate.metrics."
            )
    return GateRecord(
        metrics=metrics,
        outputs=settings.gate.outputs,
        budget_s=settings.budget or DEFAULT_BUDGET_S,
        error_rate=ERROR_RATE,
        allow_inconclusive=allow_inconclusive,
    )
