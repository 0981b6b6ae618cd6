"""Which cases a comparison times and which checks it runs, settled before any timing."""

from collections.abc import Iterator
from dataclasses import replace

from abreast.checks.catalog import CHECKS, Check, chosen_checks
from abreast.checks.rehearsal import checks_reaching
from abreast.commands.recording import Invocation, Recording
from abreast.measure.survey import Survey
from abreast.plan.change import Change, are_git_refs, change_of
from abreast.plan.plan import Plan
from abreast.plan.selection import Selection, select
from abreast.report.progress import Bar
from abreast.results.records import Notice
from abreast.results.survey import Skip
from abreast.suite.load import Suite
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import parse_targets
from abreast.worker.engine import OF_A_FRONT_END


def with_scenarios(suite: Suite, call: Invocation) -> tuple[Suite, list[Notice]]:
    """Returns the suite with its scenarios as its cases, or a word on why not."""
    specs = [target.spec for target in parse_targets(suite.settings.targets)]
    if not any(spec.is_server for spec in specs):
        own = [c for c in suite.scenarios if not c.settings.sampling.needs() & OF_A_FRONT_END]
        suite = replace(suite, scenarios=own)
    has_url = any(spec.takes_url for spec in specs)
    if not (suite.scenarios and (has_url or call.ray)):
        return suite.with_scenarios(), []
    names = ", ".join(case.name for case in suite.scenarios[1:])
    why = "need a server whose flags abreast sets" if has_url else "do not run on a cluster"
    return suite, [Notice(text=f"Not covered, since scenarios {why}: {names}.")]


def checks_of(suite: Suite, cases: set[str] | None = None) -> list[Check]:
    """Returns the checks of these scenarios, or of all. Raises BadInput for an unknown name."""
    if not suite.has_scenarios or "checks.only" in suite.overridden:
        return chosen_checks(suite, otherwise=())
    alone = (replace(suite, cases=[c]) for c in suite.cases if cases is None or c.name in cases)
    names = {check.name for each in alone for check in chosen_checks(each, otherwise=())}
    return [check for name, check in CHECKS.items() if name in names]


def settle_scope(plan: Plan, recording: Recording, call: Invocation) -> list[Check]:
    """Surveys the cases, records what is left out and why, and returns the checks to run."""
    suite, change = plan.suite, change_of(plan)
    named = suite.settings.gate.scenarios if suite.has_scenarios else None
    may_choose = suite.has_scenarios and are_git_refs(plan) and not (call.everything or named)
    has_lines = bool(change and change.statements)
    is_same = may_choose and change and not (has_lines or change.touches_all)
    names = named or [case.name for case in recording.result.timed_cases]
    if suite.has_scenarios and not (call.everything or named) and _only_weights_differ(plan):
        names = [case.name for case in plan.cases if case.copies and case.name in names]
        reason = "only the weights differ, and these have their own"
        recording.add(_left_out(plan, recording, set(names), reason))
    surveys = not is_same if suite.has_scenarios else has_lines
    wanted = [case for case in plan.cases if surveys and case.name in names]
    plan = replace(plan, traced=change.paths if change else ())
    with recording.launcher(Bar(recording.log)) as launcher:
        survey = Survey(plan, launcher)
        recording.add(survey.run(wanted))
        selection = select(change or Change([]), survey.traces)
        recording.add([selection.coverage] if change else [])
        if not suite.has_scenarios:
            return checks_of(suite)
        if not (may_choose and change) or not recording.result.can.is_timed:
            selection = Selection(selection.coverage, set(survey.traces), set(survey.traces), [])
        reason = "the command names others" if named else "no changed line runs there"
        recording.add(_left_out(plan, recording, selection.timed, reason))
        return _touched_checks(plan, recording, selection, launcher)


def _touched_checks(
    plan: Plan, recording: Recording, selection: Selection, launcher: Launcher
) -> list[Check]:
    """Those of the touched scenarios, and any other that reaches what no scenario does."""
    checked = selection.checked
    if plan.main.name in checked:  # so would the scenarios be that could not be traced
        checked = checked | {skip.case for skip in recording.result.skips if not skip.by_choice}
    every, chosen = checks_of(plan.suite), checks_of(plan.suite, checked)
    others = [check for check in every if check not in chosen and plan.suite.settings.gate.outputs]
    reaching = checks_reaching(selection.out_of_reach, others, plan, launcher)
    if reaching is None:
        return every
    selection.coverage.reached_by = reaching
    return [check for check in every if check in chosen or check.name in reaching]


def _only_weights_differ(plan: Plan) -> bool:
    main = plan.main
    old, new = ((t.engine, t.python, t.program, main.options_for(t)) for t in plan.targets)
    return old == new and main.has_other_weights(plan.targets)


def _left_out(plan: Plan, recording: Recording, timed: set[str], reason: str) -> Iterator[Skip]:
    settled = timed | {skip.case for skip in recording.result.skips}
    for case in (case for case in plan.cases if case.name not in settled):
        yield Skip(case=case.name, target=plan.targets[1].name, reason=reason, by_choice=True)
