"""Which checks reach a changed function: each is run once on the thin twin, traced and unjudged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from abreast.checks.catalog import Check
from abreast.checks.checker import Checker
from abreast.checks.judges import Judges
from abreast.errors import BadInput, MeasurementFailed
from abreast.model.sources import ThinTwin
from abreast.plan.change import Changed
from abreast.plan.plan import Plan
from abreast.plan.selection import Trace
from abreast.targets.launcher import Launcher


def checks_reaching(
    statements: Sequence[Changed], checks: Sequence[Check], plan: Plan, launcher: Launcher
) -> list[str] | None:
    """Returns the checks that enter a function of these statements, or None if it cannot tell."""
    try:
        names = set(_rehearsed(statements, checks, plan, launcher)) if checks else set()
    except (BadInput, MeasurementFailed):  # the target's options may not suit the twin
        return None
    return [check.name for check in checks if check.name in names]


def _rehearsed(
    statements: Sequence[Changed], checks: Sequence[Check], plan: Plan, launcher: Launcher
) -> Iterator[str]:
    case = plan.main
    if case.kind.takes_own_weights and not case.settings.thin_model:
        case = replace(case, checkpoint=ThinTwin(case.checkpoint).find())
    for side in sorted({each.side for each in statements}):
        judges = Judges(launcher, scores=False)
        checker = Checker(plan, plan.targets[side], [case], judges, shrinks=0)
        for check, lines in checker.rehearse(checks):
            if any(Trace({}, lines).meets(each, each.statement.function) for each in statements):
                yield check.name
        checker.engine.stop()
