"""The gate's fourth step: before any evidence, it writes down what a pass will need.

A case's speed, its costs and its outputs are owed unless it is skipped, and so need no claim.
"""

from collections.abc import Iterator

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
    for part in scope.parts(plan):
        for check in part.checks:
            is_required = is_named or bool(check.extra)  # nothing else judges that
            cases = part.cases_of(check)
            yield from (Claim(case=c, name=check.name, is_required=is_required) for c in cases)
    for exam in scope.exams:
        if exam.needs_kl:
            yield Claim(case=exam.case.name, name="kl_divergence")
        if exam.task:
            yield Claim(case=exam.case.name, name="accuracy")
