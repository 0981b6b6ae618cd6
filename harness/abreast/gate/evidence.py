"""The gate's fifth step: timing, checks and quality, in the order that wastes least time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from abreast.analysis.outputs import did_other_work
from abreast.analysis.quality import quality_rows
from abreast.analysis.stopping import rule_of, standings_of
from abreast.checks.judges import Judges
from abreast.checks.order import check_target
from abreast.checks.quality import measure_quality
from abreast.checks.trials import judge_forms, judge_trials, pictures
from abreast.errors import CANNOT_RUN, explained
from abreast.gate.blame.step import attributions
from abreast.gate.budget import OutOfTime, TimeLimit, cases_wanted, launches
from abreast.gate.noise_memory import recall, remember
from abreast.gate.obligations import of_coverage
from abreast.gate.scope import Part, Scope
from abreast.gate.spare_core import leaving_a_core_free
from abreast.measure.pacing import FreshLaunches
from abreast.measure.schedule import Schedule
from abreast.measure.survey import Survey
from abreast.plan.plan import Plan
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.report.progress import Bar, BudgetBar, CheckBar
from abreast.reproduction.scripts import scripts
from abreast.results.records import Notice
from abreast.results.result import Result
from abreast.results.survey import Trace
from abreast.system import machine
from abreast.targets.launcher import Launcher


@dataclass
class Evidence:
    """It adds records to the result, and decides nothing but what to gather next."""

    plan: Plan
    scope: Scope
    recording: Recording
    limit: TimeLimit
    call: Invocation

    @property
    def result(self) -> Result:
        """The result so far."""
        return self.recording.result

    def gather(self) -> None:
        """Gathers all that the scope asks for, or as much as the time limit leaves room for."""
        parts = list(map(self._still_to_pass, self.scope.parts(self.plan)))
        self._quality()
        if self.limit.seconds:  # timing can make do with the time that is left, and checks cannot
            self._outputs(parts, of_trials=False)
            parts = []
        if self.result.timed_cases:
            self._timing()
        self.recording.add(judge_forms(self.plan, self.result))
        if self._fails_fast():
            self.result.checks_left_out += [check.name for part in parts for check in part.checks]
            parts = []
        self._outputs(parts, of_trials=True)

    def explain(self) -> None:
        """Writes a script for each regression, and profiles what is slower or faster."""
        plan, recording, selection = self.plan, self.recording, self.scope.selection
        if not plan.suite.settings.gate.blame:
            return
        try:
            if not self.call.cases_in_all:  # a node's files would be lost
                recording.add(scripts(plan, self.result, recording.files.scripts))
            launching = recording.launcher(Bar(recording.log))
            with launching as launcher, suppress(OutOfTime), self.limit.enforced():
                recording.add(
                    attributions(plan, selection, self.result, launcher) if selection else ()
                )
        except Exception as error:  # the verdict is already earned, and must not be lost
            recording.add([Notice(text=f"The verdict could not be explained: {explained(error)}")])

    def _timing(self) -> None:
        result, recording = self.result, self.recording
        timed = {trial.launch for trial in result.trials}
        plan, notices = leaving_a_core_free(
            self.plan, [n for n in result.launches if n.id in timed]
        )
        recording.announce(notices)
        recording.add(recall(plan, result))
        selection, results = self.scope.selection, {case.name: result for case in plan.cases}
        start_alike = bool(selection and selection.spares_the_start and not machine.gpus())
        pacing = FreshLaunches(results, lambda: self.limit.left_s, start_alike)
        first, launched = cases_wanted(result), len(result.launches)
        if self.call.continues and not first:  # only a launch shows that the code is still the same
            first = list(standings_of(result, result.summary))[:1]
        bar = BudgetBar(recording.log, result)
        with recording.launcher(bar) as launcher, suppress(OutOfTime), self.limit.enforced(2):
            schedule = Schedule(plan, launcher, pacing, result, self.call.profile)
            for wanted in launches(result, self.limit, first):
                try:
                    recording.add(schedule.measure(wanted))
                except CANNOT_RUN as error:  # which costs only the cases that were under way
                    launcher.stop_all()
                    result.drop_open_blocks()
                    recording.add(Survey(plan, launcher).account_for(error, schedule.under_way))
                    schedule = Schedule(plan, launcher, pacing, result, self.call.profile)
        if not self.call.continues:  # or its earlier launches would count twice
            remember(plan, result)
        elif len(result.launches) == launched:
            result.outputs_cut_short = True

    def _quality(self) -> None:
        with self._untimed(Bar(self.recording.log)) as launcher:
            for exam in self.scope.exams if self._can_ask() else ():
                self.recording.add(measure_quality(self.plan, exam, self.plan.targets, launcher))

    def _outputs(self, parts: Sequence[Part], of_trials: bool) -> None:
        plan, result, recording = self.plan, self.result, self.recording
        if not plan.suite.settings.gate.outputs or did_other_work(result.summary.checks):
            return
        baseline, own = plan.targets[0], plan.on_own_model()
        selection, traces = self.scope.selection, dict[str, Trace]()
        # Tracing slows the checks, so it is done only while the coverage stands in the way.
        is_traced = selection and any(each.state == "unknown" for each in of_coverage(result))
        paths = selection.change.paths if selection and is_traced else ()
        count = sum(len(part.checks) for part in parts)
        with self._untimed(CheckBar(recording.log, result, count)) as launcher:
            judges = Judges(launcher, (plan, baseline))
            try:
                recording.add(judge_trials(plan, result, judges) if of_trials else ())
                for part, chosen in parts:
                    (old, new), traced = part.targets, replace(part, traced=paths)
                    if self._can_ask(part):
                        recording.add(check_target(traced, new, chosen, judges, old, traces=traces))
                recording.add(pictures(own, result, launcher) if of_trials else ())
            finally:
                recording.add(judges.records())
        if selection and is_traced and traces:
            recording.add([selection.coverage(traces)])

    @contextmanager
    def _untimed(self, bar: Bar) -> Iterator[Launcher]:
        result, main = self.result, [self.plan.main]
        with self.recording.launcher(bar) as launcher:
            try:
                with self.limit.enforced():
                    try:
                        yield launcher
                    except CANNOT_RUN:
                        launcher.stop_all()
                        if not (result.work or result.trials):  # a side may be unable to run at all
                            self.recording.add(Survey(self.plan, launcher).run(main, main))
                        if self._can_ask():
                            raise
            except OutOfTime:
                result.outputs_cut_short = True

    def _can_ask(self, part: Plan | None = None) -> bool:
        """Returns False if a side cannot run the cases of the checks, by default the user's own."""
        lost = {skip.case for skip in self.result.skips if not skip.by_choice}
        return lost.isdisjoint(case.name for case in (part or self.plan.on_own_model()).cases)

    def _still_to_pass(self, part: Part) -> Part:
        """Returns it without the checks that a continued or resumed result has passed."""
        candidate = self.plan.targets[1].name

        def has_passed(case: str, check: str) -> bool:
            finding = self.result.finding(case, check, candidate)
            return bool(finding and finding.status == "passed")

        left = [c for c in part.checks if not all(has_passed(n, c.name) for n in part.cases_of(c))]
        return part._replace(checks=left)

    def _fails_fast(self) -> bool:
        """Checks that the command names are always run, and so are those of an upgrade."""
        result, suite = self.result, self.plan.suite
        is_slower = rule_of(result).verdict(standings_of(result, result.summary)) == "regression"
        is_worse = is_slower or any(row.verdict == "worse" for row in quality_rows(result))
        is_wanted = "checks.only" in suite.overridden or self.plan.is_upgrade
        return is_worse and suite.settings.gate.fail_fast and not is_wanted
