"""What the gate is about to do, and roughly how long that takes, for the user to read first."""

from dataclasses import dataclass
from statistics import fmean

from abreast.checks.catalog import NEW_LAUNCH
from abreast.gate.scope import Scope
from abreast.plan.plan import Plan
from abreast.results.result import Result
from abreast.system.text import counted, first_few

_LAUNCHES = 3  # of each side, which a clear answer usually takes
_BLOCK_S = {True: 20, False: 5}  # by whether the scenario is the main one
_CHECK_S = 10
_EAGER_START_S, _COMPILED_START_S = 15, 30  # where the survey has timed none


@dataclass(frozen=True)
class Forecast:
    """The plan for a clear answer. One that lies near a margin takes up to the budget more."""

    scenarios: list[str]
    checks: int
    starts: int
    compiled_starts: int
    seconds: float

    def __str__(self) -> str:
        names = f" ({first_few(self.scenarios, 3)})" if self.scenarios else ""
        compiled = f", {self.compiled_starts} of them compiled" if self.compiled_starts else ""
        return (
            f"plan: {counted(len(self.scenarios), 'scenario')}{names} and "
            f"{counted(self.checks, 'check')}; for a clear answer, about "
            f"{counted(self.starts, 'start')} of an engine{compiled}, and "
            f"{counted(max(1, round(self.seconds / 60)), 'minute')}"
        )


def forecast(plan: Plan, scope: Scope, result: Result) -> Forecast:
    """Returns it from the scope, and from how long the survey's engines took to start."""
    names = [case.name for case in result.timed_cases]
    groups = [group for group in plan.groups() if any(case.name in names for case in group)]
    launches = _LAUNCHES if result.can.is_timed else 1
    choices = (check.variations for check in scope.checks if check.variations)
    variations = {"speculation" if "speculation" in each else each[0] for each in choices}
    for_checks = [plan.main] * (bool(scope.checks) + len(variations))
    for_checks += plan.served().cases if scope.served_checks else []
    for_checks += [case for case in plan.cases if case.name in scope.alone]
    untimed = [group for group in groups if plan.starts_untimed_first(group, result)]
    starts = [g[0] for g in groups * launches + untimed for _ in plan.targets] + for_checks
    compiled = sum(map(plan.compiles, starts))

    seen = result.launches
    import_s = fmean([launch.import_s for launch in seen] or [0])
    start_s = min((launch.startup_s - launch.import_s for launch in seen), default=_EAGER_START_S)
    at_once = len(groups) * launches + len(for_checks)  # on a CPU, both sides start together
    seconds = compiled * _COMPILED_START_S if compiled else at_once * start_s
    is_shared = scope.selection and scope.selection.spares_the_start and plan.main.name not in names
    seconds += import_s * ((NEW_LAUNCH in variations) + (0 if is_shared else launches))
    seconds += launches * sum(_BLOCK_S[case.is_main] for case in result.timed_cases)
    seconds += _CHECK_S * (checks := sum(len(part.checks) for part in scope.parts(plan)))
    return Forecast(names, checks, len(starts), compiled, seconds)
