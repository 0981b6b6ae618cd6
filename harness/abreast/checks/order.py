"""The order of work in checking a target: its checks, the baseline's on what failed, shrinking."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from abreast.checks.catalog import CHECKS, Check, matches_baseline
from abreast.checks.checker import MOST_SHRUNK, Checked, Checker
from abreast.checks.judges import Judges
from abreast.checks.outcome import Violation, can_shrink, failed, unshared
from abreast.errors import MeasurementFailed
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.findings import Evidence, Finding, Golden
from abreast.results.records import Record
from abreast.results.survey import Trace
from abreast.targets.syntax import Target

# Some faults vary from run to run, so a baseline that fails a check in another way is tried again.
_TRIES = 3


def check_target(
    plan: Plan,
    target: Target,
    checks: Sequence[Check],
    judges: Judges,
    baseline: Target | None = None,
    golden: Sequence[Golden] | None = None,
    replay: Mapping[str, Evidence] | None = None,
    traces: dict[str, Trace] | None = None,
) -> Iterator[Record]:
    """Yields a finding for each check, and again for each that is then tried on the baseline.

    With `golden` outputs, matches-baseline comes first. `replay` gives checks their batches.
    `traces` is filled with the traced lines of each check that came to an answer.
    """
    checks = [matches_baseline(golden), *checks] if golden is not None else checks
    longest = max((len(p.prompt) + p.max_tokens for b in golden or () for p in b.probes), default=0)
    for group in plan.groups():
        if not any(check.suits(group[0]) for check in checks):
            continue
        start = partial(Checker, plan, target, group, judges, replay, longest, bool(baseline))
        checker, doubtful = start(shrinks=0 if baseline else MOST_SHRUNK), []
        if target is plan.targets[0]:  # not a comparison's candidate, which has its trials
            yield checker.engine.launch
            yield from checker.golden() if plan.suite.settings.checks.only is None else ()
        for checked in checker.run(checks):
            yield (finding := checked.finding())
            lines = checker.engine.lines()
            if traces is not None and finding.status != "skipped" and not checked.crashed:
                traces[finding.name] = Trace({}, lines)
            is_settled = finding.exemption or finding.name in plan.suite.settings.waivers
            if finding.status != "passed" and not is_settled and finding.name in CHECKS:
                doubtful.append(checked)
        checker.engine.stop()
        own: list[Checked] = []
        if baseline and doubtful:
            yield from _beside_the_baseline(plan, baseline, group, judges, doubtful, own)
        # A failure is shrunk only if it cannot turn into one of the baseline's on the way.
        own = [each for each in own if can_shrink(each.outcome)]
        if own and not (replay or checker.engine.takes_the_device):
            checker = start(shrinks=MOST_SHRUNK)
            names = list(dict.fromkeys(each.name for each in own))[:MOST_SHRUNK]
            shrunk = checker.run([CHECKS[name] for name in names])
            yield from (each.finding() for each in shrunk if each.is_among(own))
            checker.engine.stop()


def _beside_the_baseline(
    plan: Plan,
    baseline: Target,
    group: Sequence[Scenario],
    judges: Judges,
    doubtful: Sequence[Checked],
    own: list[Checked],
) -> Iterator[Finding]:
    """Yields these findings again, once the baseline has had the same probes.

    The failures of checks that the baseline passes are added to `own`.
    """
    known: dict[tuple[str, str], list[Violation]] = {(c.case, c.name): [] for c in doubtful}
    for _ in range(_TRIES):
        names = {each.name for each in doubtful}
        evidence = ((each.name, each.finding().evidence) for each in doubtful)
        batches = {name: each for name, each in evidence if each and not CHECKS[name].each_case}
        checker = Checker(plan, baseline, group, judges, batches, has_rival=True, shrinks=0)
        run = checker.run([check for name, check in CHECKS.items() if name in names])
        found, again = {(each.case, each.name): each for each in run}, list[Checked]()
        checker.engine.stop()
        for ours in doubtful:
            theirs, faults = found[ours.case, ours.name], known[ours.case, ours.name]
            faults += theirs.outcome.violations if theirs.probes == ours.probes else ()
            yield (finding := _weighed(plan, ours, theirs, faults))
            if finding.status == "failed" and not finding.exemption:
                (again if faults else own).append(ours)
        if not (doubtful := again):
            return


def _weighed(plan: Plan, ours: Checked, theirs: Checked, faults: Sequence[Violation]) -> Finding:
    """Returns the finding of a check that did not pass, with only the faults that are its own."""
    if ours.outcome.status == "skipped":
        if theirs.outcome.status == "skipped":
            return ours.finding().model_copy(update={"exemption": "on neither side"})
        return ours.finding().model_copy(update={"baseline_runs_it": True})
    if (
        ours.crashed
        and not ours.probes
        and ((theirs.crashed and not theirs.probes) or plan.is_unchanged)
    ):
        raise MeasurementFailed(
            f"The check {ours.name} could not be set up, through no fault of the change: "
            f"{ours.outcome.detail}; its log has the details, and checks.only can leave it out."
        )
    if new := unshared(ours.outcome.violations, faults, ours.probes):
        detail = failed(*new).detail
        if faults:
            detail += "; the baseline fails this check too, but not in this way"
        outcome = ours.outcome._replace(detail=detail, violations=new)
        return ours._replace(outcome=outcome).finding()
    return ours.finding().model_copy(update={"exemption": "already there"})


def judge_kinds(plan: Plan, judges: Judges) -> Iterator[Finding]:
    """Yields each target's findings in the cases whose kind has a check of its own."""
    cases = [case for case in plan.cases if case.kind.check and case.settings.checks.reference]
    checks = [CHECKS[name] for name in dict.fromkeys(case.kind.check for case in cases)]
    part = plan.only([case.name for case in cases]) if cases else plan
    for target in part.targets:
        found = check_target(part, target, checks, judges)
        yield from (record for record in found if isinstance(record, Finding))


def outputs_of(plan: Plan, baseline: Target, judges: Judges) -> Iterator[Golden]:
    """Yields a live baseline's outputs, for matches-baseline."""
    for group in (group for group in plan.groups() if group[0].kind.has_tokens):
        checker = Checker(plan, baseline, group, judges)
        yield from (batch.model_copy(update={"of_baseline": True}) for batch in checker.golden())
        checker.engine.stop()
