"""Putting one twin to the test: each side runs it once, and both are judged."""

import random
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from abreast.checks import forward_pass
from abreast.checks.asking import answers_of, replies_to
from abreast.checks.judge import Judge
from abreast.checks.judges import Judges
from abreast.checks.layers import departing_layer
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.errors import CANNOT_RUN, AbreastError, BadInput, Crashed, one_line
from abreast.model.checkpoint import Checkpoint, has_experts
from abreast.model.tokenizer import Vocabulary
from abreast.model.twins.checkpoints import reference_of
from abreast.model.twins.names import EMULATE, Twin
from abreast.plan.architectures import is_seeded
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.plan.twins import checked_twin
from abreast.results.findings import FORWARD_PASS, Answers, Finding, Probe
from abreast.results.records import Launch
from abreast.results.survey import LinesRun, Trace, joined
from abreast.targets.handle import Start
from abreast.targets.launcher import Side
from abreast.targets.releases import lacks_triton
from abreast.targets.syntax import Target
from abreast.worker.twins import SEEDED_NAMES

# What is given up where no side runs a twin. Some layers take no prefix cache, or no float32.
_CONCESSIONS = ("no-prefix-cache", "bfloat16")
_SEEDED = "seeded-weights"  # for an engine that cannot load what transformers saves
_MOST_BLAMED = 3  # wrong twins whose layers are compared
_RETRIES = 2  # with other prompts, one of which must fail too


@dataclass
class Examination:
    """What became of a twin."""

    twin: Twin  # with any concession that it took to run
    finding: Finding
    trace: Trace | None = None  # if something was judged
    runs_on_both: bool = False
    model: Checkpoint | None = None  # unless it cannot be made
    is_hopeless: bool = False  # every side lacks something, so no concession would help
    launches: list[Launch] = field(default_factory=list)

    @property
    def is_wrong(self) -> bool:
        """Whether the candidate has a fault that the baseline lacks."""
        return self.finding.status == "failed" and not self.finding.exemption

    @property
    def runs_on_neither(self) -> bool:
        """Whether it was made, and no side got as far as being judged."""
        return bool(self.model) and self.finding.status == "skipped" and not self.runs_on_both

    @property
    def has_crashed(self) -> bool:
        """Whether that fault is that it cannot run the twin."""
        return bool(self.finding.evidence and self.finding.evidence.rule == "crash")


@dataclass
class _Run:
    """What one side made of a twin."""

    launch: Launch | None = None
    answers: Answers = field(default_factory=list)  # none unless all came
    error: AbreastError | None = None
    at_start: LinesRun = field(default_factory=dict)
    in_trial: LinesRun = field(default_factory=dict)


class Examiner:
    """It examines one twin after another on a candidate, and on a baseline if there is one."""

    def __init__(
        self,
        plan: Plan,
        judges: Judges,
        candidate: Target,
        baseline: Target | None,
        loaded_anew: Collection[str] = (),
    ) -> None:
        """`loaded_anew` are the architectures whose own loading of weights has changed."""
        self._loaded_anew = loaded_anew
        self._plan, self._judges, self._launcher = plan, judges, judges.launcher
        self._targets = [candidate, *filter(None, [baseline])]
        self._launches: list[Launch] = []
        self._blames_left = _MOST_BLAMED if plan.suite.settings.gate.blame else 0

    def examine(self, twin: Twin) -> Examination:
        """Returns the finding under the twin's own name, whatever it took to run it."""
        self._launcher.progress.announce(f"checking {twin}")
        self._launches, seed = [], self._plan.suite.settings.workload.seed
        found = self._once(twin, seed)
        for attempt in (self._with_concessions, self._with_seeded_weights):
            if found.runs_on_neither and not found.is_hopeless:
                found = attempt(found, seed)
        # Rounding may tip a router's near tie, which other prompts do not repeat.
        if found.is_wrong and found.runs_on_both and found.model and has_experts(found.model):
            again = (self._once(found.twin, seed + n) for n in range(1, _RETRIES + 1))
            if not any((last := each).is_wrong for each in again):
                last.finding.detail += "; other prompts differed once, as at a router's near tie"
                found = last
        if found.is_wrong and found.runs_on_both and self._targets[1:] and self._blames_left:
            self._blames_left -= 1
            found.finding.layer = self._departing_layer(found.twin, seed)
        found.finding.case, found.launches = str(twin), self._launches
        return found

    def _with_concessions(self, first: Examination, seed: int) -> Examination:
        least = self._once(first.twin.but(*_CONCESSIONS), seed)
        if least.runs_on_neither:
            if least.finding.detail != first.finding.detail:
                first.finding.detail += (
                    f"; with {' and '.join(_CONCESSIONS)}, {least.finding.detail}"
                )
            return least if least.finding.needs else first
        tries = (self._once(first.twin.but(each), seed) for each in _CONCESSIONS)
        found = next((each for each in tries if each.runs_on_both), least)
        return _in_place_of(first, found)

    def _with_seeded_weights(self, first: Examination, seed: int) -> Examination:
        """Only a plain twin gets them, since no seed fills the integers of a quantised one."""
        if first.twin.parts or (first.model and is_seeded(first.model)):
            return first
        found = self._once(first.twin.but(_SEEDED), seed)
        return _in_place_of(first, found) if found.model and not found.runs_on_neither else first

    def _departing_layer(self, twin: Twin, seed: int) -> str | None:
        case = checked_twin(self._plan.suite, twin)
        batches = forward_pass.batches(case.checkpoint.vocab_size, seed)
        timeout_s = case.settings.measure.timeout
        return departing_layer(self._launcher, self._starts(case), batches, timeout_s)

    def _starts(self, case: Scenario) -> list[Start]:
        nonce = random.randrange(1, 2**32)
        return [self._plan.start(t, [case], len(self._targets), nonce) for t in self._targets]

    def _once(self, twin: Twin, seed: int) -> Examination:
        try:
            starts = self._starts(case := checked_twin(self._plan.suite, twin))
        except BadInput as error:  # it cannot be made, or what it needs cannot be installed
            return Examination(twin, self._finding(twin, Outcome("skipped", one_line(error))))
        batches = forward_pass.batches(case.checkpoint.vocab_size, seed)
        if not is_seeded(case.checkpoint):
            self._judges.expect(case, self._targets[0])
        runs, probes = (
            self._run(case, starts, batches),
            [probe for batch in batches for probe in batch],
        )
        finding = self._weighed(twin, case, probes, runs)
        trace = Trace(joined(*(r.at_start for r in runs)), joined(*(r.in_trial for r in runs)))
        is_judged = finding.status != "skipped"
        runs_on_both = all(run.answers for run in runs)
        is_hopeless = all(run.error and self._need(run.error) for run in runs)
        return Examination(
            twin, finding, trace if is_judged else None, runs_on_both, case.checkpoint, is_hopeless
        )

    def _run(
        self, case: Scenario, starts: Sequence[Start], batches: Sequence[list[Probe]]
    ) -> list[_Run]:
        sides = self._launcher.attempt(starts)
        runs = [
            self._ask(side, case, batches) if isinstance(side, Side) else _Run(error=side)
            for side in sides
        ]
        self._launcher.stop([side.worker for side in sides if isinstance(side, Side)])
        return runs

    def _ask(self, side: Side, case: Scenario, batches: Sequence[list[Probe]]) -> _Run:
        side.launch.is_lent = EMULATE in case.options_for(side.target) and lacks_triton(side.target)
        self._launches.append(side.launch)
        run, answers = _Run(side.launch), Answers()
        try:
            run.at_start = side.worker.lines()[0]
            replies = replies_to(batches, side, case.settings.measure.timeout)
            for probes, reply in zip(batches, replies, strict=True):
                answers += answers_of(probes, reply)
            run.in_trial, run.answers = side.worker.lines()[0], answers
        except CANNOT_RUN as error:
            run.error = error
        return run

    def _weighed(
        self, twin: Twin, case: Scenario, probes: list[Probe], runs: Sequence[_Run]
    ) -> Finding:
        ours, theirs = runs[0], runs[1] if runs[1:] else _Run()
        if ours.error:
            return self._not_run(twin, ours.error, baseline_runs_it=bool(theirs.answers))
        new = self._judged(twin, case, probes, ours)
        old = new if theirs.answers == ours.answers else self._judged(twin, case, probes, theirs)
        if new.status == "passed":
            is_fix = old.status == "failed" or bool(theirs.error)
            was = _cause(theirs.error) if theirs.error else old.detail
            detail = new.detail + (f"; in the baseline, {was}" if is_fix else "")
            return self._finding(twin, new._replace(detail=detail), is_fix=is_fix)
        if not theirs.answers or old.status == "passed":
            return self._finding(twin, new, probes)
        between = self._between(twin, probes, ours, theirs)
        is_unloaded = is_seeded(case.checkpoint) and twin.architecture in self._loaded_anew
        if is_unloaded and between.status == "failed":
            why = "the change may have moved work into the loading, which seeded weights skip"
            between = Outcome("skipped", f"{between.detail}, but {why}")
        if old.status == "skipped" or between.status == "skipped":
            return self._finding(twin, between, probes)
        if between.status == "passed":
            return self._finding(twin, new, probes, exemption="already there")
        detail = f"{between.detail}, and neither side agrees with transformers"
        return self._finding(twin, between._replace(detail=detail), probes)

    def _judged(self, twin: Twin, case: Scenario, probes: list[Probe], run: _Run) -> Outcome:
        if not (run.answers and run.launch):
            return Outcome("skipped", "it did not run")
        if is_seeded(case.checkpoint):
            why = "its weights are seeded" if _SEEDED in twin.parts else "transformers lacks it"
            return Outcome("skipped", f"it runs, but {why}; only a baseline can judge")
        if wrong := forward_pass.malformed(probes, run.answers):
            return wrong
        precision, meant = _precision(twin, run.launch), reference_of(case.checkpoint)
        reference = self._judges.plain(replace(case, checkpoint=meant), self._targets[0])
        dtype = "bfloat16" if precision in forward_pass.ROUND_INPUTS else precision
        judge = Judge(Vocabulary(case.checkpoint), reference, "cpu", dtype, forward_pass.FIRST_LOOK)
        try:
            return forward_pass.against_the_reference(judge, probes, run.answers, precision)
        except CANNOT_RUN as error:
            reference.close()
            return Outcome(
                "skipped", f"it runs, but transformers cannot score it ({_cause(error)})"
            )

    def _between(self, twin: Twin, probes: list[Probe], ours: _Run, theirs: _Run) -> Outcome:
        assert ours.launch
        assert theirs.launch
        if ours.launch.settings.get(SEEDED_NAMES) != theirs.launch.settings.get(SEEDED_NAMES):
            why = "its weights are seeded by name, and the sides' have other names or shapes"
            return Outcome("skipped", why)
        if forward_pass.malformed(probes, theirs.answers):
            return Outcome("skipped", "the baseline gives no finite numbers to compare with")
        return forward_pass.malformed(probes, ours.answers) or forward_pass.against_the_baseline(
            theirs.answers, ours.answers, _precision(twin, ours.launch)
        )

    def _not_run(self, twin: Twin, error: AbreastError, baseline_runs_it: bool) -> Finding:
        if baseline_runs_it:
            problem = f"the baseline runs it, but {_cause(error)}"
            return self._finding(twin, failed(Violation("crash", problem)), [])
        needs = self._need(error)
        detail = f"it needs {needs}" if needs else _cause(error)
        return self._finding(twin, Outcome("skipped", detail), needs=needs)

    def _need(self, error: AbreastError) -> str | None:
        return self._targets[0].need_in("\n".join([str(error), *error.logged]))

    def _finding(
        self, twin: Twin, outcome: Outcome, probes: list[Probe] | None = None, **more: object
    ) -> Finding:
        terms = {"case": str(twin), "name": FORWARD_PASS, "target": self._targets[0].name}
        if outcome.status == "skipped" and self._targets[1:]:
            more["exemption"] = "on neither side"
        more["evidence"] = outcome.unshrunk_evidence(probes or ())
        return Finding.model_validate(terms | outcome._asdict() | more)


def _in_place_of(first: Examination, found: Examination) -> Examination:
    given_up = " and ".join(part for part in found.twin.parts if part not in first.twin.parts)
    found.finding.detail += (
        f"; it runs only with {given_up}, since otherwise {first.finding.detail}"
    )
    return found


def _precision(twin: Twin, launch: Launch) -> str:
    rounds_inputs = twin.format in forward_pass.ROUND_INPUTS
    return str(twin.format if rounds_inputs else launch.settings.get("dtype"))


def _cause(error: AbreastError) -> str:
    if isinstance(error, Crashed):
        return f"it crashed ({one_line(error.cause, 200)})"
    return re.sub(r"^Target \S+:? ", "", one_line(error, 240))
