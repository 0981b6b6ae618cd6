"""The gate's third step: a survey finds the scenarios and the checks that reach the change."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.checks.catalog import CHECKS, Check, chosen_checks, own_checks
from abreast.checks.rehearsal import rehearse
from abreast.gate.change import Change
from abreast.gate.parsers import ParsersRun
from abreast.gate.reserves import may_reach, not_needed
from abreast.gate.selection import Selection, checks_that_reach, lies_in, select, speaks_of
from abreast.gate.shortlist import Shortlist
from abreast.gate.surveys import Surveys, all_but, leave_out, survey_all
from abreast.gate.twins.search import TwinSearch
from abreast.gate.twins.timing import twins_to_time, untimed
from abreast.model.twins.names import Twin
from abreast.plan.plan import Plan
from abreast.plan.quality import Exam
from abreast.plan.scenarios import Scenario
from abreast.recording.recording import Recording
from abreast.report.progress import Bar
from abreast.results.survey import Trace
from abreast.suite.load import Suite
from abreast.targets.launcher import Launcher

_UNTOUCHED = "no changed line runs there"
_TIMED_ELSEWHERE = "other scenarios time the changed lines that it runs"


class Part(NamedTuple):
    """Some checks, and the part of a plan that they run on."""

    plan: Plan
    checks: Sequence[Check]

    def cases_of(self, check: Check) -> list[str]:
        """Returns the cases in which a check runs. Most run once for all that share a launch."""
        groups = (group for group in self.plan.groups() if check.suits(group[0]))
        return [case.name for group in groups for case in group[: None if check.each_case else 1]]


class Scope(NamedTuple):
    """What is to be put to the test, beside the timing of each case that is not skipped."""

    selection: Selection | None  # None if the sides' sources cannot be compared
    checks: list[Check]
    exams: list[Exam]
    required: set[str]  # the scenarios that must run, even if neither side has their feature
    twins: Sequence[Twin] = ()  # to be timed, for the changed lines that only twins run
    served_checks: Sequence[Check] = ()  # for an engine's server
    alone: Collection[str] = ()  # the cases that are to get their `own_checks`

    def parts(self, plan: Plan) -> list[Part]:
        """Returns the checks, with the cases and the targets on which they run."""
        cases = (case for case in plan.cases if case.name in self.alone)
        return [
            Part(plan.on_own_model(), self.checks),
            Part(plan.served(), self.served_checks),
            *(Part(plan.only([case.name]), _judged(plan, case)) for case in cases),
        ]


def _judged(plan: Plan, case: Scenario) -> list[Check]:
    return [check for check in own_checks(case) if plan.judges(check.name)]


def checks_of(suite: Suite, cases: Collection[str] | None = None) -> list[Check]:
    """Returns the general checks of these scenarios, or all's. Raises BadInput for a bad name."""
    alone = [replace(suite, cases=[c]) for c in suite.cases if cases is None or c.name in cases]
    parts = [suite] if "checks.only" in suite.overridden else alone
    names = {check.name for each in parts for check in chosen_checks(each, otherwise=())}
    return [check for name, check in CHECKS.items() if name in names and not check.extra]


def scope_of(
    plan: Plan,
    change: Change | None,
    parsers: ParsersRun,
    twins: TwinSearch,
    exams: list[Exam],
    recording: Recording,
    everything: bool,
) -> Scope:
    """Surveys the scenarios, and records those that are left out with the reason."""
    suite, result = plan.suite, recording.result
    chooses = _leave_out_unsurveyed(plan, change, recording, everything)
    if change and (parsers.settles or twins.settles):
        why = f"a {'parser' if parsers.settles else 'twin'} has settled the verdict"
        leave_out(plan, recording, (), why)
        _allow_for(parsers, twins, settled := select(change, {}))
        recording.add([settled.coverage()])
        return Scope(settled, [], [], set())
    plan = replace(plan, is_eager=True, traced=change.paths if change else ())
    seen = survey_all(plan, change, twins.ran, recording, chooses, everything)
    wanted, served, traces = seen.wanted, seen.served, seen.traces
    lacks = Counter(s.case for s in result.skips if s.cause != "failed" and not s.by_choice)
    absent = {name for name, sides in lacks.items() if sides == len(plan.targets)}
    able = {name: trace for name, trace in traces.items() if name not in absent}
    selection = select(change, able) if change else None
    recording.add(untimed(twins, plan, selection) if selection else ())
    timed_twins = _allow_for(parsers, twins, selection) if selection else []
    apart = {case.name for case in plan.cases if case.is_checked_alone}
    checks, required = checks_of(suite, wanted - apart), set(suite.settings.gate.scenarios or ())
    # A compiled start runs more than an eager one.
    if selection and (everything or any(map(plan.compiles, plan.cases))):
        selection.spares_the_start = False
    if selection and chooses:
        _choose(plan, selection, seen, able, recording)
        required = {n for n in absent if lies_in(selection, _words(plan, n, absent), traces.get(n))}
        with recording.launcher(Bar(recording.log)) as launcher:
            untraced = seen.surveyed - able.keys()
            checks = _touched_checks(plan, selection, untraced, seen.shortlist, launcher)
    recording.add([selection.coverage()] if selection else [])
    touched = selection.checked if selection and chooses else wanted | served & traces.keys()
    served_checks = checks_of(suite, front) if (front := served & touched - apart) else []
    lost = {skip.case for skip in result.skips if not skip.by_choice}
    alone = {case.name for case in plan.cases if _judged(plan, case)} & touched - lost
    if not suite.settings.gate.outputs:
        checks = served_checks = []
    exams = [exam for exam in exams if exam.task or checks or result.timed_cases]
    return Scope(selection, checks, exams, required, timed_twins, served_checks, alone)


def _choose(
    plan: Plan, selection: Selection, seen: Surveys, able: dict[str, Trace], recording: Recording
) -> None:
    """Adds what the traces alone would not bring, and leaves out all that need no timing."""
    if any(map(plan.compiles, plan.cases)):
        selection.allow_for_compiling(plan.main.name, plan.targets[0].spec.compiling)
    if selection.touches_all:  # as the survey has shown, though the map did not
        selection.timed |= seen.wanted - seen.surveyed
        selection.checked |= selection.timed
    own = {case.name: case.settings.sampling.needs() for case in plan.cases}
    selection.checked |= {n for n in able if speaks_of(selection.change, own[n], able[n])}
    leave_out(plan, recording, selection.timed, _UNTOUCHED)
    reserves = [case for case in plan.cases if case.is_reserve and case.name in able]
    selection.checked |= may_reach(reserves, selection)
    spare = not_needed(selection, reserves, able)
    leave_out(plan, recording, all_but(plan, spare), _TIMED_ELSEWHERE)


def _allow_for(parsers: ParsersRun, twins: TwinSearch, selection: Selection) -> list[Twin]:
    """Counts what parsers and twins ran as covered, and returns the twins that are to be timed."""
    timed = twins_to_time(twins, selection.not_run)
    selection.allow_for(parsers.ran | twins.ran, twins.needs() | parsers.needs)
    return timed


def _leave_out_unsurveyed(
    plan: Plan, change: Change | None, recording: Recording, everything: bool
) -> bool:
    """Leaves out what needs no survey. Returns whether the change is to choose among the rest."""
    named = plan.suite.settings.gate.scenarios or ()
    is_free = plan.suite.has_scenarios and not (everything or named)
    chooses = bool(is_free and change and change.is_all_there_is)
    if named:
        leave_out(plan, recording, named, "the command names others")
    elif is_free and _only_weights_differ(plan):
        own = [case.name for case in plan.cases if case.copies]
        leave_out(plan, recording, own, "only the weights differ, and these have their own")
    elif chooses and change and not (change.statements or change.touches_all):
        leave_out(plan, recording, (), _UNTOUCHED)
    return chooses


def _touched_checks(
    plan: Plan,
    selection: Selection,
    untraced: set[str],
    shortlist: Shortlist | None,
    launcher: Launcher,
) -> list[Check]:
    """Returns those of the touched scenarios, and any other that reaches what no scenario does."""
    checked = selection.checked - {c.name for c in plan.cases if c.is_served or c.is_checked_alone}
    if plan.main.name in checked:  # so would the scenarios be that could not be traced
        checked |= untraced
    every, chosen = checks_of(plan.suite), checks_of(plan.suite, checked)
    others = [check for check in every if check not in chosen and plan.suite.settings.gate.outputs]
    if shortlist and selection.sides_to_rehearse:
        others = shortlist.checks(others, launcher)
    for side in sorted(selection.sides_to_rehearse) if others else ():
        traces = rehearse(others, plan, plan.targets[side], launcher)
        if traces is None:
            return every
        names = checks_that_reach(selection, traces)
        chosen += [check for check in others if check.name in names]
    return [check for check in every if check in chosen]


def _words(plan: Plan, name: str, absent: Collection[str]) -> set[str]:
    """Returns the names of the settings and options by which a scenario asks for its feature.

    An option that it shares with a scenario which the sides can run is not its own.
    """
    cases = {case.name: case for case in plan.cases}
    options = {n: case.options_for(plan.targets[1]).keys() for n, case in cases.items()}
    own = set(options[name]).difference(*(options[n] for n in cases if n not in absent))
    return cases[name].settings.sampling.needs() | {key.split(".")[0] for key in own}


def _only_weights_differ(plan: Plan) -> bool:
    old, new = ((t.engine, t.python, t.program, plan.main.options_for(t)) for t in plan.targets)
    return old == new and plan.main.has_other_weights(plan.targets)
