"""Which lines the checks run: each is run once on the thin twin, traced and unjudged."""

from collections.abc import Sequence
from dataclasses import replace

from abreast.checks.catalog import Check
from abreast.checks.checker import Checker
from abreast.checks.judges import Judges
from abreast.errors import BadInput, MeasurementFailed
from abreast.model.sources import ThinTwin
from abreast.plan.plan import Plan
from abreast.results.survey import Trace
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import Target


def rehearse(
    checks: Sequence[Check], plan: Plan, target: Target, launcher: Launcher
) -> dict[str, Trace] | None:
    """Returns each check's trace, or None if nothing could run."""
    case = plan.main
    try:
        if case.kind.takes_own_weights and not (case.settings.thin_model or case.workload.extras):
            case = replace(case, checkpoint=ThinTwin(case.checkpoint).find())
        checker = Checker(
            plan, target, [case], Judges(launcher, scores=False), has_rival=True, shrinks=0
        )
        traces = dict(checker.rehearse(checks))
        checker.engine.stop()
    except (BadInput, MeasurementFailed):  # the target's options may not suit the twin
        return None
    return traces
