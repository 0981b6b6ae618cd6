"""What `check` and `compare` share: running checks on a target, and excusing what is known."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from abreast.checks.baseline import MATCHES, matches_baseline
from abreast.checks.catalog import CHECKS, Check
from abreast.checks.inspection import Inspection, evidence_of
from abreast.checks.judge import Judge
from abreast.checks.judges import Judges
from abreast.checks.rounding import higher
from abreast.checks.trials import judge_trials
from abreast.errors import BadInput, suggest
from abreast.measure.lineup import Lineup
from abreast.measure.pictures import pictures
from abreast.measure.reference import Reference
from abreast.measure.subject import Processes
from abreast.pipeline import Plan
from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results import excuses
from abreast.results.findings import CheckSummary, Evidence, Golden, JudgeRecord
from abreast.results.golden import of_trial
from abreast.results.recorder import Recorder
from abreast.results.records import Launch, Trial
from abreast.results.schema import Result
from abreast.suite.load import Suite
from abreast.system.paths import portable


def chosen_checks(suite: Suite, otherwise: Sequence[str]) -> list[Check]:
    only, valid = suite.settings.checks.only, [*CHECKS, MATCHES]
    for key, names in (("checks.only", only or ()), ("waivers", suite.settings.waivers)):
        for name in names:
            if name not in valid:
                source = suite.source_of(key)
                raise BadInput(f"{source}: unknown check {name!r} in {key}; {suggest(name, valid)}")
    return [
        check for name, check in CHECKS.items() if name in (otherwise if only is None else only)
    ]


def _reference_of(judge: Judge) -> str:
    image = judge.reference and judge.reference.checkpoint.image
    return "plain PyTorch" if image else "transformers"


def _can_be_judged(trial: Trial, launch: Launch) -> bool:
    """A server may give no ids, or have answered other ids than the workload's."""
    as_asked = trial.salt is None and "retokenizes" not in launch.features
    return as_asked and all(output.token_ids for output in trial.outputs)


def _overrule(check: CheckSummary, judge: Judge, old: Golden, new: Sequence[Golden]) -> None:
    outcome = judge_trials(judge, old, new)
    longest = max(len(probe.prompt) + probe.max_tokens for probe in old.probes)
    check.evidence = evidence_of(outcome, old.probes, {}, longest)
    check.status, check.detail, check.gated = outcome.status, outcome.detail, True
    if old.probes[0].temperature and outcome.violation:
        theirs = judge_trials(judge, new[0], [old]).violation
        if theirs and theirs.rule == outcome.violation.rule:
            excuses.as_already_there(check)


class Audit:
    def __init__(
        self,
        plan: Plan,
        recorder: Recorder,
        processes: Processes,
        announce: Callable[[str], None],
        subject: PlannedTarget,
        baseline: PlannedTarget | None,
    ) -> None:
        self._plan, self._recorder = plan, recorder
        self._subject, self._baseline, self._announce = subject, baseline, announce
        self.judges = Judges(processes, recorder.warn)
        self.groups = list(Lineup(plan.targets, plan.paths.logs).groups(plan.cases))
        self._processes = processes

    def outputs_of_baseline(self) -> list[Golden]:
        assert self._baseline
        golden: list[Golden] = []
        for cases in self.groups:
            with self._inspect(self._baseline, cases) as inspection:
                golden += inspection.golden()
        return golden

    def run(
        self,
        checks: Sequence[Check],
        golden: Sequence[Golden] | None = None,
        replay: Mapping[str, Evidence] | None = None,
    ) -> None:
        result = self._recorder.result
        if golden is not None:
            checks = [matches_baseline(golden), *checks]
        longest = [len(p.prompt) + p.max_tokens for batch in golden or () for p in batch.probes]
        for cases in self.groups if checks else ():
            found = []
            with self._inspect(self._subject, cases, replay, max(longest, default=0)) as own:
                if result.checks_only:
                    result.launches.append(
                        own.launch.model_copy(update={"id": len(result.launches)})
                    )
                    result.golden += own.golden() if cases[0].settings.checks.only is None else ()
                for check in own.run(checks):
                    found.append(check)
                    self.record(check)
            failed = [check for check in found if excuses.counts(check)]
            again = [CHECKS[name] for name in CHECKS if name in {check.name for check in failed}]
            if self._baseline and again:
                with self._inspect(self._baseline, cases) as theirs:
                    theirs.shrinks_left = 0
                    excuses.already_there(failed, list(theirs.run(again)))
        self.conclude()

    def judge_trials(self, case: PlannedCase) -> None:
        """Where the outputs of timed trials differ, the judge has the last word."""
        assert self._baseline
        result, name = self._recorder.result, self._subject.target.name
        stored = next(stored for stored in result.cases if stored.name == case.name)
        launches = {launch.id: launch for launch in result.launches}
        old, new = (
            [
                of_trial(stored, trial)
                for trial in result.trials_of(case.name, entry.target.name)
                if _can_be_judged(trial, launches[trial.launch])
            ]
            for entry in (self._baseline, self._subject)
        )
        if not (old and new) or all(each.token_ids == old[0].token_ids for each in new):
            return
        found = {
            c.name: c for c in result.summary.checks if (c.case, c.target) == (case.name, name)
        }
        matches, repeats = found[MATCHES], found["repeatability"]
        if case.settings.checks.exact:
            matches.gated, matches.status = True, "failed"
        elif case.settings.checks.reference:
            self._announce(f"judging the outputs of {case.name}")
            launch = next(launch for launch in result.launches if launch.target == name)
            if (judge := self.judges.of(case, launch)).reference:
                _overrule(matches, judge, old[0], new)
                # Greedy outputs that are all right can differ only at near ties.
                if matches.status == "passed" and not case.settings.sampling.temperature:
                    repeats.gated = False
        self.record(matches)
        self.record(repeats)

    def record(self, check: CheckSummary) -> None:
        case = next(case for case in self._plan.cases if case.name == check.case)
        excuses.waive(check, case.settings.waivers)
        if check.evidence:
            check.evidence.command = self._repeat(check, case)
        self._recorder.add_check(check)

    def conclude(self) -> None:
        result = self._recorder.result
        result.judges = [
            JudgeRecord(
                dtype=judge.dtype,
                reference_dtype=higher(judge.dtype) if judge.reference else None,
                reference=_reference_of(judge),
                tolerance=judge.rounding.tolerance,
                largest_error=judge.largest_error,
            )
            for judge in self.judges.made.values()
        ] or result.judges
        own = (c for c in result.summary.checks if c.target == self._subject.target.name)
        self._recorder.warn(*excuses.stale_waivers(own, self._plan.cases[0].settings.waivers))

    def _inspect(
        self,
        entry: PlannedTarget,
        cases: Sequence[PlannedCase],
        replay: Mapping[str, Evidence] | None = None,
        longest: int = 0,
    ) -> Inspection:
        position = self._plan.targets.index(entry)
        return Inspection(
            entry,
            position,
            cases,
            self._processes,
            self.judges,
            self._announce,
            replay or {},
            longest,
        )

    def _repeat(self, check: CheckSummary, case: PlannedCase) -> str:
        """It spells out what the suite gave, and so needs no suite."""
        target, checkpoint, settings = self._subject.target, case.checkpoint, case.settings
        options = case.options_for(target).items()
        text = target.text + "".join(
            f",{name}={json.dumps(value)}" for name, value in options if name not in target.options
        )
        model = checkpoint.name if checkpoint.revision else portable(checkpoint.folder)
        words = ["abreast", "check", "--target", text, "--model", model]
        if checkpoint.image:
            image = settings.image.model_dump(exclude_unset=True).items()
            words = [*words[:2], "image", *words[2:-1], settings.model]
            words += [f"--set=image.{key}={json.dumps(value)}" for key, value in image]
        words += ["--seed", str(settings.workload.seed)] if settings.workload.seed else []
        words += ["--exact"] if settings.checks.exact else []
        words += [] if settings.checks.reference else ["--set", "checks.reference=false"]
        return shlex.join([*words, "--replay", str(self._plan.paths.result), "--only", check.name])


def draw_pictures(
    plan: Plan, result: Result, processes: Processes, announce: Callable[[str], None]
) -> None:
    cuda = [launch.device for launch in result.launches if launch.device.startswith("cuda")]
    for case in plan.cases:
        firsts = [own[0] for t in result.targets if (own := result.trials_of(case.name, t.name))]
        if case.checkpoint.decoder and all(own.case != case.name for own in result.pictures):
            announce(f"decoding the images of {case.name}")
            with closing(Reference(case, processes)) as reference:
                result.pictures += pictures(firsts, reference, [*cuda, "cpu"][0])
