"""`abreast compare`: two targets abreast, launch after launch, until the verdict is known."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abreast.checks.catalog import Check
from abreast.checks.checker import check_target
from abreast.checks.judges import Judges
from abreast.checks.quality import measure_quality
from abreast.checks.trials import differences, judge_trials, pictures
from abreast.commands.cluster import on_cluster
from abreast.commands.noise_memory import recall, remember
from abreast.commands.recording import Invocation, Recording
from abreast.commands.scope import checks_of, settle_scope, with_scenarios
from abreast.commands.spare_core import leaving_a_core_free
from abreast.commands.time_limit import OutOfTime, TimeLimit
from abreast.errors import BadInput
from abreast.measure.microbenchmarks import run_pytest, unproven_code
from abreast.measure.pacing import FreshLaunches
from abreast.measure.passes import balanced_orders
from abreast.measure.schedule import Schedule
from abreast.plan.plan import Plan, gate_record, make_plan
from abreast.plan.quality import Exam, plan_exams
from abreast.plan.targets import limits_of, locator_for
from abreast.report.progress import Bar, BudgetBar, CheckBar
from abreast.results.head import GateRecord
from abreast.results.host import Host
from abreast.results.importers.sides import as_trials, imported, result_of_figures
from abreast.results.records import Block
from abreast.results.result import Result
from abreast.suite.load import Suite
from abreast.suite.settings import Settings
from abreast.system.paths import micro_folder, names_a_file, user_path
from abreast.targets.launcher import Launcher
from abreast.targets.locate import engine_of
from abreast.targets.syntax import parse_targets
from abreast.verdict.outputs import did_other_work
from abreast.verdict.quality import quality_rows
from abreast.verdict.stopping import rule_of, standings_of
from abreast.verdict.summariser import cases_wanted


def compare(call: Invocation) -> Result:
    """Compares two engines, two environments on microbenchmarks, or two files.

    It writes the result and its reports. A regression is a verdict, and raises nothing.
    """
    with Recording("compare", call) as recording:
        sides, limit = call.settings.get("targets"), TimeLimit(call.time_limit)
        files = list(filter(names_a_file, map(str, sides))) if isinstance(sides, list) else []
        if files:
            _files(call, recording, files, limit)
        elif _is_micro(call.suite):
            _microbenchmarks(call, recording, limit)
        else:
            _engines(call, recording, limit)
    return recording.result


def _is_micro(suite: str) -> bool:
    return Path(suite).name == "micro" or suite.endswith(".py")


def _engines(call: Invocation, recording: Recording, limit: TimeLimit) -> None:
    if call.ray and limit.seconds:
        raise BadInput("A cluster's nodes keep no time limit; use --budget, or leave out --ray.")
    with limit.before_measuring():
        suite, notices = with_scenarios(_with_two_sides(call.read_suite(compare=True)), call)
        checks_of(suite)  # an unknown name is refused before any engine starts
        plan = make_plan(suite, recording.claim(suite.name).logs)
        exams = plan_exams(plan)
    gate = _as_asked(plan.gate(), call, suite.settings, limit)
    result = recording.begin(plan.new_result("compare", call.command, gate), plan)
    recording.announce(notices)
    if call.ray:
        recording.add(on_cluster(compare, call, plan, result, recording.files.logs))
    else:
        timed, notices = leaving_a_core_free(plan, result.launches)
        with limit.before_measuring():
            checks = settle_scope(timed, recording, call)
        recording.announce(notices if result.timed_cases else [])
        checks = [check for check in checks if not _has_passed(check, plan, result)]
        exams = [exam for exam in exams if exam.task or checks or result.timed_cases]
        _quality(plan, recording, limit, exams)
        if limit.seconds:  # timing can make do with the time that is left, and checks cannot
            _outputs(plan, recording, limit, checks, of_trials=False)
            checks = []
        if result.timed_cases:
            _timing(timed, recording, limit, call)
        if _fails_fast(suite, result):
            result.checks_left_out, checks = [check.name for check in checks], []
        _outputs(plan, recording, limit, checks, of_trials=True)
    recording.add(differences(plan, result))


def _timing(plan: Plan, recording: Recording, limit: TimeLimit, call: Invocation) -> None:
    result, bar = recording.result, BudgetBar(recording.log, recording.result)
    recording.add(recall(plan, result))
    wanted, launched = cases_wanted(result), len(result.launches)
    if call.continues and not wanted:  # only a launch shows that the code is still the same
        wanted = list(standings_of(result, result.summary))[:1]
    with recording.launcher(bar) as launcher, suppress(OutOfTime), limit.enforced(closings=2):
        pacing = FreshLaunches({case.name: result for case in plan.cases}, lambda: limit.left_s)
        schedule = Schedule(plan, launcher, pacing, result, call.profile)
        for _ in limit.launches():
            recording.add(schedule.measure(wanted))
            if not (wanted := cases_wanted(result)):
                break
    if not call.continues:  # or its earlier launches would count twice
        remember(plan, result)
    elif len(result.launches) == launched:
        result.outputs_cut_short = True


def _quality(plan: Plan, recording: Recording, limit: TimeLimit, exams: Sequence[Exam]) -> None:
    with recording.launcher(Bar(recording.log)) as launcher:
        try:
            with limit.enforced():
                for exam in exams:
                    recording.add(measure_quality(plan, exam, plan.targets, launcher))
        except OutOfTime:
            recording.result.outputs_cut_short = True


def _outputs(
    plan: Plan, recording: Recording, limit: TimeLimit, checks: Sequence[Check], of_trials: bool
) -> None:
    result, (baseline, candidate) = recording.result, plan.targets
    if not (result.gate and result.gate.outputs) or did_other_work(result.summary.checks):
        return
    with recording.launcher(CheckBar(recording.log, result, len(checks))) as launcher:
        judges, main = Judges(launcher, (plan, baseline)), plan.on_own_model()
        try:
            with limit.enforced():
                recording.add(judge_trials(plan, result, judges) if of_trials else ())
                recording.add(check_target(main, candidate, checks, judges, baseline=baseline))
                recording.add(pictures(main, result, launcher) if of_trials else ())
        except OutOfTime:
            result.outputs_cut_short = True
        recording.add(judges.records())


def _fails_fast(suite: Suite, result: Result) -> bool:
    """Checks that the command itself names are always run."""
    is_slower = rule_of(result).verdict(standings_of(result, result.summary)) == "regression"
    is_worse = is_slower or any(row.verdict == "worse" for row in quality_rows(result))
    return is_worse and suite.settings.gate.fail_fast and "checks.only" not in suite.overridden


def _as_asked(
    gate: GateRecord, call: Invocation, settings: Settings, limit: TimeLimit
) -> GateRecord:
    """Adds the terms that a suite cannot set. A time limit takes the default budget's place."""
    names = ("allow_inconclusive", "require_gain", "cases_in_all")
    terms = {name: getattr(call, name) for name in names} | {"time_limit_s": limit.seconds}
    budget_s = settings.budget or limit.seconds or gate.budget_s
    return gate.model_copy(update=terms | {"budget_s": budget_s})


def _has_passed(check: Check, plan: Plan, result: Result) -> bool:
    """In a result that is being continued or resumed."""
    groups = plan.on_own_model().groups()
    cases = (case for group in groups for case in group[: None if check.each_case else 1])
    found = (result.finding(case.name, check.name, plan.targets[1].name) for case in cases)
    return all(finding and finding.status == "passed" for finding in found)


def _with_two_sides(suite: Suite) -> Suite:
    """With none named in an engine's own clone, its merge base and its working tree."""
    targets = suite.with_control().settings.targets
    as_server = bool(suite.settings.serve_args) or suite.is_recipe
    if not targets and (engine := engine_of(locator_for(suite).repo, as_server)):
        targets = [f"{engine}@git:...", f"{engine}@git:."]
        suite = replace(suite, overridden=suite.overridden | {"targets"})
    if len(targets) != 2:
        raise BadInput(
            f"A comparison takes two targets, and the suite {suite.name} names "
            f"{len(targets) or 'none'}; pass --baseline TARGET and --candidate TARGET."
        )
    return suite.with_targets(targets)


def _microbenchmarks(call: Invocation, recording: Recording, limit: TimeLimit) -> None:
    suite = _with_two_sides(replace(call, suite="gate").read_suite())
    logs = recording.claim("micro").logs
    settings, locator, orders = suite.settings, locator_for(suite, logs), balanced_orders()
    with limit.before_measuring():
        targets = locator.locate(parse_targets(settings.targets))
    tests = user_path(call.suite) if call.suite != "micro" else micro_folder()
    limits = limits_of(settings.measure)
    with Launcher(logs) as launcher, suppress(OutOfTime):
        for block in limit.launches(at_least=1):
            began = time.perf_counter()
            with limit.enforced() if block else limit.before_measuring():
                by_place = {
                    p: run_pytest(launcher, targets[p], tests, limits) for p in next(orders)
                }
            runs, seconds = [by_place[0], by_place[1]], time.perf_counter() - began
            if not block:  # which says what the cases are
                sides = [(t.record(), run.figures) for t, run in zip(targets, runs, strict=True)]
                result = result_of_figures("compare", sides, call.command, settings.margin)
                gate = _as_asked(
                    gate_record(settings, result.shown_metrics[:1]), call, settings, limit
                )
                result.gate, result.host, gate.outputs = gate, Host.here(), False
                result.notices += [*locator.warnings, *_unused(call, "budget", "git.", "measure.")]
                for case in result.cases:
                    case.speeds = gate.metrics
                recording.begin(result)
            recording.add(run.launch for run in by_place.values())
            recording.add(unproven_code(targets, runs))
            for launch, figures, *_ in runs:
                recording.add(as_trials(result, figures, launch.target, launch.id, block))
            share = seconds / len(result.cases)
            recording.add(
                Block(case=c.name, index=block, interleave="launches", duration_s=share)
                for c in result.cases
            )
            recording.log.print(f"launch {block + 1}: {seconds:.0f} s")
            # Every benchmark runs each time, settled or not.
            spent_s = sum(each.duration_s for each in result.blocks)
            if not cases_wanted(result) or spent_s + seconds > gate.budget_s:
                return


def _files(call: Invocation, recording: Recording, files: list[str], limit: TimeLimit) -> None:
    if len(files) != 2:
        raise BadInput(
            f"{files[0]} is a file, and the other side is not; give two files or two targets."
        )
    suite = "gate" if _is_micro(call.suite) else call.suite
    settings = replace(call, suite=suite).read_suite(compare=True).settings
    result = imported(list(map(user_path, files)), call.command, settings.margin)
    result.gate = _as_asked(gate_record(settings, []), call, settings, limit)
    for case in result.cases:
        case.settings.quality.max_accuracy_loss = settings.quality.max_accuracy_loss
    result.notices += _unused(call, *["quality.max_accuracy_loss"] * bool(result.accuracies))
    recording.claim(result.suite)
    recording.begin(result)


def _unused(call: Invocation, *used: str) -> list[str]:
    """Another tool did the timing, so most settings have nothing to act on."""
    keys = [key for key in call.settings if not key.startswith(("targets", "margin", *used))]
    flags = {"--profile": call.profile, "--ray": call.ray, "--continue": call.continues}
    keys += [flag for flag, value in flags.items() if value]
    notice = f"These settings do not apply here, and were left unused: {', '.join(keys)}."
    return [notice] if keys else []
