"""The surveys of a comparison: the usual scenarios, then the reserves, and then the servers."""

from collections.abc import Collection
from typing import NamedTuple

from abreast.gate.change import Change, Changed
from abreast.gate.reserves import called_for, in_front
from abreast.gate.shortlist import Shortlist
from abreast.measure.survey import Survey
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.recording.recording import Recording
from abreast.report.progress import Bar
from abreast.results.survey import Skip, Trace

_NOT_IN_FRONT = "the change does not lie in the server"
_NOT_NAMED = "the change does not speak of its feature"


class Surveys(NamedTuple):
    """What they came to."""

    wanted: set[str]  # the scenarios that are still open, and need no server
    served: set[str]  # likewise those that need one
    surveyed: set[str]  # of the wanted, those that may meet the change
    traces: dict[str, Trace]
    shortlist: Shortlist | None


def survey_all(
    plan: Plan,
    change: Change | None,
    ran: Collection[Changed],
    recording: Recording,
    chooses: bool,
    everything: bool,
) -> Surveys:
    """Each brings only what those before it, and what twins `ran`, have left in doubt."""
    shortlist = _shortlist(plan, change, recording) if chooses and change else None
    is_asked = bool(everything or plan.suite.settings.gate.scenarios)
    wanted = {case.name for case in _open(plan, recording) if not case.is_served}
    reserves = {case.name for case in plan.cases if case.is_reserve and not is_asked}
    surveyed, traces = _survey(plan, change, wanted - reserves, shortlist, recording)

    offline = [case for case in _open(plan, recording) if case.name in wanted & reserves]
    called = called_for(offline, change, traces, ran)
    leave_out(plan, recording, all_but(plan, wanted & reserves - called), _NOT_NAMED)
    traces |= _survey(plan, change, called, None, recording)[1] if called else {}
    wanted -= reserves - called

    servers = [case for case in _open(plan, recording) if case.is_served]
    served = {c.name for c in servers} if is_asked else in_front(servers, plan, change, traces)
    leave_out(plan, recording, wanted | served, _NOT_IN_FRONT)
    traces |= _survey(plan, change, served, None, recording)[1] if served else {}
    return Surveys(wanted, served, surveyed | called, traces, shortlist)


def leave_out(plan: Plan, recording: Recording, kept: Collection[str], reason: str) -> None:
    """A twin that an earlier command began to time is in no plan yet, and is never left out."""
    others = {case.name for case in plan.cases}.difference(kept)
    cases = [case.name for case in recording.result.timed_cases if case.name in others]
    target = plan.targets[1].name
    recording.add(Skip(case=name, target=target, reason=reason, by_choice=True) for name in cases)


def all_but(plan: Plan, names: Collection[str]) -> set[str]:
    """Returns the names of the other cases."""
    return {case.name for case in plan.cases}.difference(names)


def _open(plan: Plan, recording: Recording) -> list[Scenario]:
    """Returns the cases that nothing has left out so far."""
    names = {case.name for case in recording.result.timed_cases}
    return [case for case in plan.cases if case.name in names]


def _survey(
    plan: Plan,
    change: Change | None,
    wanted: set[str],
    shortlist: Shortlist | None,
    recording: Recording,
) -> tuple[set[str], dict[str, Trace]]:
    """Returns those of the wanted scenarios that may meet the change, and what they ran."""
    has_proof = any(case.settings.gate.proof for case in plan.cases)
    if not (plan.suite.has_scenarios or has_proof or (change and change.statements)):
        return wanted, {}
    likely = wanted
    if shortlist:
        with recording.launcher(Bar(recording.log)) as launcher:
            likely = shortlist.scenarios(wanted, launcher)
    with recording.launcher(Bar(recording.log)) as launcher:
        survey = Survey(plan, launcher)
        recording.add(survey.of(likely))
        if shortlist and not shortlist.is_borne_out(survey.traces):
            recording.add(survey.of(wanted - likely))
            likely = wanted
    return likely, survey.traces


def _shortlist(plan: Plan, change: Change, recording: Recording) -> Shortlist | None:
    """Returns None where the map could leave nothing out. It does not follow a server."""
    is_open = change.statements and not change.touches_all and recording.result.timed_cases
    is_mapped = plan.can.steps_when_told and plan.suite.settings.gate.remember
    return Shortlist(plan, change) if is_open and is_mapped else None
