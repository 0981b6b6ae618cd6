"""`abreast run`: a fixed number of rounds of any number of targets. It gates nothing."""

from abreast.analysis.ranking import rivals
from abreast.checks.judges import Judges
from abreast.checks.order import judge_kinds
from abreast.checks.quality import measure_quality
from abreast.checks.trials import differences, judge_trials, pictures
from abreast.cluster.cases import spread_cases
from abreast.errors import BadInput
from abreast.gate.decision import decide
from abreast.measure.pacing import FixedRounds
from abreast.measure.schedule import Schedule
from abreast.plan.plan import Plan, make_plan
from abreast.plan.quality import Exam, plan_exams
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.report.progress import TokenBar
from abreast.results.result import Result


def run(call: Invocation) -> Result:
    """Measures the suite's targets, and writes the result and its reports."""
    with Recording("run", call, decide) as recording:
        suite = call.read_suite().with_control()
        plan = make_plan(suite, recording.claim(suite.name).logs)
        exams = _exams(plan)
        result = recording.begin(plan.new_result("run", call.command), plan)
        if call.ray:
            spread_cases(run, call, plan, recording)
        else:
            ranked = {case.name for cases in rivals(result) for case in cases}
            pacing = FixedRounds(plan, result, ranked)
            tokens = sum(c.output_tokens * sum(pacing.rounds_left(c.name)) for c in plan.cases)
            bar = TokenBar(recording.log, tokens * len(plan.targets), suite.settings.budget)
            with recording.launcher(bar) as launcher:
                # A mistake in what all configurations share shows at the first, and ends the run.
                optional = ranked - {plan.main.name}
                schedule = Schedule(plan, launcher, pacing, result, call.profile, optional=optional)
                for number, cases in enumerate(pacing.passes()):
                    recording.add(schedule.measure(cases, backwards=number % 2 == 1))
                for exam in exams if not result.fidelities else ():
                    recording.add(measure_quality(plan, exam, plan.targets, launcher))
                if any(case.kind.is_always_judged for case in plan.cases):
                    recording.add(judge_trials(plan, result, judges := Judges(launcher)))
                    recording.add(judge_kinds(plan, judges))
                    recording.add(judges.records())
                    recording.add(pictures(plan, result, launcher))
        recording.add(differences(plan, result))
    return recording.result


def _exams(plan: Plan) -> list[Exam]:
    """A run compares quality only for a task, or where targets have weights of their own."""
    case = plan.main
    if len(plan.targets) == 1:
        if "quality.task" in plan.suite.overridden:
            raise BadInput("--quality compares targets; pass a second --target.")
        return []
    is_wanted = case.settings.quality.task or case.has_other_weights(plan.targets)
    return plan_exams(plan) if is_wanted else []
