"""`abreast compare`: two targets abreast, launch after launch, until the verdict is known."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from abreast import pipeline
from abreast.audit import Audit, chosen_checks, draw_pictures
from abreast.errors import AbreastError, BadInput
from abreast.measure.plan import PlannedCase
from abreast.measure.subject import Processes
from abreast.measure.sweeps import Sweeps
from abreast.report.progress import BudgetBar
from abreast.results.gate import Gate
from abreast.results.recorder import new_result
from abreast.results.schema import GateRecord, Result
from abreast.stats.sequential import ERROR_RATE
from abreast.suite.load import Suite

DEFAULT_BUDGET_S = 300.0


def compare(
    suite: Suite,
    *,
    command: str,
    output: Path | None,
    profiles: Path | None,
    allow_inconclusive: bool,
    out: Console,
) -> tuple[Result, AbreastError | None]:
    suite = suite.with_control()
    if (count := len(suite.settings.targets)) != 2:
        raise BadInput(
            f"A comparison takes two targets, and the suite {suite.name} names {count or 'none'}; "
            "pass --baseline TARGET and --candidate TARGET."
        )
    checks = chosen_checks(suite, otherwise=())
    plan = pipeline.plan(suite.with_targets(suite.settings.targets), output, profiles, junit=True)
    result = new_result(suite.name, command, plan.targets, plan.cases, plan.warnings)
    terms = gate_terms(plan.cases, allow_inconclusive)
    gate = Gate(result, plan.paths.result, terms)

    def launches(log: Console) -> None:
        with BudgetBar(log, result, terms.budget_s) as bar:
            sweeps = Sweeps(
                plan.targets,
                plan.cases,
                logs=plan.paths.logs,
                announce=bar.announce,
                profiles=profiles,
            )
            while wanted := gate.wanted():
                with contextlib.closing(sweeps.sweep(wanted)) as records:
                    for record in records:
                        gate.add(record)
                        bar.added(record)
            if terms.outputs and not gate.did_other_work():
                with Processes(plan.paths.logs) as processes:
                    baseline, candidate = plan.targets
                    audit = Audit(plan, gate, processes, bar.announce, candidate, baseline)
                    for case in plan.cases:
                        audit.judge_trials(case)
                    audit.run(checks)
                    draw_pictures(plan, result, processes, bar.announce)

    return result, pipeline.carry_out(plan, gate, launches, out)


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
