"""The gate's fourth step: before any evidence, it writes down what a pass will need.

A case's speed, its costs and its outputs are owed unless it is skipped, and so need no claim.
"""

from collections.abc import Iterator

from abreast.checks.catalog import Check
from abreast.gate.scope import Scope
from abreast.plan.plan import Plan
from abreast.results.findings import FORM
from abreast.results.result import Result
from abreast.results.summary import COVERAGE, FEATURE, RUNS
from abreast.results.survey import Claim


def claims_of(plan: Plan, scope: Scope, result: Result) -> Iterator[Claim]:
    """Yields one for the coverage, and for each feature, form, check and measure of quality."""
    if scope.selection:
        yield Claim(case=plan.main.name, name=COVERAGE)
    yield from (Claim(case=name, name=RUNS, is_required=True) for name in sorted(scope.required))
    timed = {case.name for case in result.timed_cases}
    for case in (case for case in plan.cases if case.name in timed):
        if (proof := case.settings.gate.proof) and proof not in plan.can.uncounted:
            yield Claim(case=case.name, name=FEATURE)
        if case.kind.has_form(case.settings.sampling, case.workload):
            yield Claim(case=case.name, name=FORM)
    is_named = "checks.only" in plan.suite.overridden
    for checks, is_served in ((scope.checks, False), (scope.served_checks, True)):
        owed = ((each.name, case) for each in checks for case in cases_of(each, plan, is_served))
        yield from (Claim(case=case, name=name, is_required=is_named) for name, case in owed)
    for exam in scope.exams:
        if exam.needs_kl:
            yield Claim(case=exam.case.name, name="kl_divergence")
        if exam.task:
            yield Claim(case=exam.case.name, name="accuracy")


def cases_of(check: Check, plan: Plan, is_served: bool) -> list[str]:
    """Returns the cases in which a check runs: most run once for all that share their options."""
    groups = (plan.served() if is_served else plan.on_own_model()).groups()
    return [case.name for group in groups for case in group[: None if check.each_case else 1]]
