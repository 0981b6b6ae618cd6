"""The gate from top to bottom. Each step is a module of this package."""

from abreast.checks.trials import differences
from abreast.cluster.cases import spread_cases
from abreast.gate.budget import TimeLimit
from abreast.gate.change import change_of
from abreast.gate.claims import claims_of
from abreast.gate.decision import decide
from abreast.gate.evidence import Evidence
from abreast.gate.forecast import forecast
from abreast.gate.parsers import check_parsers
from abreast.gate.scope import scope_of
from abreast.gate.shares import spread_scenarios
from abreast.gate.sides import open_comparison
from abreast.gate.twins.step import check_twins
from abreast.gate.twins.timing import add_timed_twins
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.result import Result
from abreast.system.text import printable


def gate(call: Invocation) -> Result:
    """Compares two engines: targets, change, scenarios, obligations, evidence, decision, report.

    The recording takes the last two steps as it closes, so that they happen after a failure too.
    """
    with Recording("compare", call, decide) as recording:
        limit = TimeLimit(call.time_limit)
        with limit.before_measuring():
            plan, exams = open_comparison(call, recording, limit)
        if call.ray and plan.suite.has_scenarios:
            spread_scenarios(call, plan, recording)
        elif call.ray:  # each node runs this function on one case
            spread_cases(gate, call, plan, recording)
        else:
            with limit.before_measuring():
                change = change_of(plan)
                parsers = check_parsers(plan, change, recording)
                twins = check_twins(plan, None if parsers.settles else change, recording, limit)
                scope = scope_of(plan, change, parsers, twins, exams, recording, call.everything)
                plan = add_timed_twins(plan, scope.twins, recording)
            recording.add(claims_of(plan, scope, recording.result))
            if (ahead := forecast(plan, scope, recording.result)).starts:
                recording.log.print(printable(str(ahead)))
            (evidence := Evidence(plan, scope, recording, limit, call)).gather()
            evidence.explain()
        recording.add(differences(plan, recording.result))
    return recording.result
