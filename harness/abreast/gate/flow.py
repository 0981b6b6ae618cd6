"""The gate from top to bottom. Each step is a module of this package."""

from abreast.checks.trials import differences
from abreast.cluster import on_cluster
from abreast.errors import BadInput
from abreast.gate.budget import TimeLimit
from abreast.gate.change import change_of
from abreast.gate.claims import claims_of
from abreast.gate.decision import decide
from abreast.gate.evidence import Evidence
from abreast.gate.forecast import forecast
from abreast.gate.scope import checks_of, scope_of
from abreast.gate.sides import as_asked, with_scenarios, with_two_sides
from abreast.plan.plan import Plan, make_plan
from abreast.plan.quality import Exam, plan_exams
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.result import Result
from abreast.system.text import printable
from abreast.targets.releases import is_emulated


def gate(call: Invocation) -> Result:
    """Compares two engines: targets, change, scenarios, obligations, evidence, decision, report.

    The recording takes the last two steps as it closes, so that they happen after a failure too.
    """
    with Recording("compare", call, decide) as recording:
        limit = TimeLimit(call.time_limit)
        with limit.before_measuring():
            plan, exams = _targets(call, recording, limit)
        if call.ray:  # each node runs this function on one case
            recording.add(on_cluster(gate, call, plan, recording.result, recording.files.logs))
        else:
            with limit.before_measuring():
                change = change_of(plan)
                scope = scope_of(plan, change, exams, recording, call.everything)
            recording.add(claims_of(plan, scope, recording.result))
            if (ahead := forecast(plan, scope, recording.result)).starts:
                recording.log.print(printable(str(ahead)))
            Evidence(plan, scope, recording, limit, call).gather()
        recording.add(differences(plan, recording.result))
    return recording.result


def _targets(call: Invocation, recording: Recording, limit: TimeLimit) -> tuple[Plan, list[Exam]]:
    """Plans the comparison and opens its result. Whatever can be refused is refused here."""
    if call.ray and limit.seconds:
        raise BadInput("A cluster's nodes keep no time limit; use --budget, or leave out --ray.")
    suite, notices = with_scenarios(with_two_sides(given := call.read_suite(compare=True)), call)
    checks_of(suite)
    plan = make_plan(suite, logs := recording.claim(suite.name).logs)
    if suite.has_scenarios and given.for_emulation and any(map(is_emulated, plan.targets)):
        suite, notices = with_scenarios(with_two_sides(given.for_emulation()), call)
        plan = make_plan(suite, logs)
    exams, terms = plan_exams(plan), as_asked(plan.gate(), call, suite.settings, limit)
    recording.begin(plan.new_result("compare", call.command, terms), plan)
    recording.announce(notices)
    return plan, exams
