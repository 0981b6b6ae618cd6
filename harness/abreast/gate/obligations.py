"""Every claim that a pass needs, and its state: held, broken, excused or unknown.

What is owed follows from the cases and the claims, which are recorded before any evidence. So
evidence that is missing leaves its obligation unknown, and never takes it off the list.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from abreast.analysis.stopping import rule_of
from abreast.kinds import KINDS
from abreast.report import quality, text
from abreast.results.cases import CaseRecord
from abreast.results.findings import (
    COUNTS,
    FAILURES,
    MATCHES,
    OF_TRIALS,
    PARSING_TIME,
    REPEATS,
    SUBJECTS,
)
from abreast.results.metrics import COUNTS as WORK
from abreast.results.metrics import METRICS
from abreast.results.proofs import count_title
from abreast.results.result import Result
from abreast.results.summary import (
    COVERAGE,
    FEATURE,
    RUNS,
    About,
    CheckSummary,
    MetricSummary,
    Obligation,
    State,
    Summary,
)
from abreast.results.survey import Claim, Skip
from abreast.stats import sequential
from abreast.system.text import counted, first_few, percent

_OF_QUALITY: dict[str, State] = {"worse": "broken", "inconclusive": "unknown"}
_UNJUDGED = "quality"
_OUT_OF_TIME = "the time limit ended during the {}; raise --time-limit"


class _Found(NamedTuple):
    """An obligation of the case at hand."""

    name: str
    about: About
    state: State
    reason: str
    is_firm: bool = False  # --allow-inconclusive does not let it through


def obligations_of(result: Result, summary: Summary) -> list[Obligation]:
    """Returns the obligations of a comparison or a check, case by case."""
    if result.is_refusal:
        return []
    metrics, checks, claims = (defaultdict[str, list[Any]](list) for _ in range(3))
    for rows, by_case in (
        (summary.metrics, metrics),
        (summary.checks, checks),
        (result.claims, claims),
    ):
        for row in rows:
            by_case[row.case].append(row)
    found = [(result.main.name, each) for each in of_coverage(result)]
    for case in result.cases:
        claimed = {claim.name: claim for claim in claims[case.name]}
        own = [
            *_of_measuring(result, case, metrics[case.name], RUNS in claimed),
            *_of_checks(result, case, checks[case.name], claimed),
            *_of_quality(result, summary, case),
        ]
        untested = claimed.keys() - {each.name for each in own} - {RUNS, COVERAGE}
        if any(each.name == _UNJUDGED for each in own):  # which already says why
            untested -= {"kl_divergence", "accuracy"}
        own += (_untested(result, claimed[name]) for name in claimed if name in untested)
        found += ((case.name, each) for each in own)
    found += ((result.main.name, each) for each in _of_the_whole(result, summary, bool(found)))
    is_lenient = bool(
        result.gate and result.gate.allow_inconclusive and not result.gate.require_gain
    )
    return [
        Obligation(
            scenario=case,
            allowed=is_lenient and each.state == "unknown" and not each.is_firm,
            **each._asdict(),
        )
        for case, each in found
    ]


def of_coverage(result: Result) -> Iterator[_Found]:
    """Yields the obligations that the change itself brings: it is sound, and some of it ran."""
    if not (found := result.coverage):
        if any(claim.name == COVERAGE for claim in result.claims):
            yield _Found(COVERAGE, "coverage", "unknown", "the change was not traced")
        return
    if found.undefined:
        yield _Found("names", "code", "broken", first_few(found.undefined, 3))
    least = result.main.settings.gate.least_coverage
    ran = f"{found.run_lines:,} of {counted(found.changed_lines, 'changed line')} ran"
    needs = {
        each.file: each.needs or "a scenario or a workload of your own" for each in found.not_run
    }
    way = first_few([f"{file} needs {need}" for file, need in needs.items()], 2, "file")
    if not found.changed_lines:
        yield _Found(COVERAGE, "coverage", "held", "no line of the sides' Python code differs")
    elif least is None and not found.run_lines:
        yield _Found(COVERAGE, "coverage", "unknown", f"no changed line ran; {way}")
    elif least and found.run_lines < least * found.changed_lines:
        reason = f"{ran}, and gate.least_coverage asks for {percent(least)}; {way}"
        yield _Found(COVERAGE, "coverage", "unknown", reason, is_firm=True)
    else:
        yield _Found(COVERAGE, "coverage", "held", ran)


def _of_measuring(
    result: Result, case: CaseRecord, rows: Sequence[MetricSummary], is_required: bool
) -> Iterator[_Found]:
    """Yields whether both sides run a case, whether its feature ran, its speeds and its costs."""
    if result.kind != "compare" or not case.is_timed:
        return
    if skips := [skip for skip in result.skips if skip.case == case.name]:
        if not all(skip.by_choice for skip in skips):
            yield _of_skips(result, skips, is_required or case.is_main)
        return
    old, new = (result.trials_of(case.name, target.name) for target in result.targets)
    work = next((each for each in result.work if each.case == case.name), None)
    if work or (old and new):
        yield _Found(RUNS, "running", "held", "both sides run it")
    if counts := work and work.counts.get(proof := case.settings.gate.proof or ""):
        shown = f"{count_title(proof)}: {counts[0]:,} and {counts[1]:,}"
        yield _Found(FEATURE, "feature", "held", shown)
    if not (old and new):
        is_limited = result.gate and result.gate.time_limit_s
        why = _OUT_OF_TIME.format("timing") if is_limited else "it ended before this was timed"
        yield from (_Found(name, "speed", "unknown", why, case.is_main) for name in case.speeds)
        return
    by_name = {row.name: row for row in rows}
    for name in result.gated_in(case):
        if name in case.speeds or name in old[0].metrics:  # not every engine tells its costs
            yield _of_metric(result, case, name, by_name.get(name))


def _of_skips(result: Result, skips: Sequence[Skip], is_required: bool) -> _Found:
    old, new = (next((s for s in skips if s.target == t.name), None) for t in result.targets)
    first = old or skips[0]
    about: About = "feature" if first.cause == "unproven" else "running"
    name = FEATURE if first.cause == "unproven" else RUNS
    proof = (settings := result.case(first.case).settings).gate.proof
    if not old:
        # An engine that has learnt to do without preemptions has lost nothing.
        is_gain = name == FEATURE and proof == "preemptions"
        reason = f"the baseline runs it, but {first.reason}"
        return _Found(name, about, "unknown" if is_gain else "broken", reason)
    if not new:
        return _Found(name, about, "unknown", f"there is no baseline to compare with: {old.reason}")
    if "failed" in (old.cause, new.cause):
        return _Found(name, about, "unknown", f"neither side runs it: {old.reason}")
    # A name of the user's own may be misspelt.
    if is_required or settings.sampling.extra or (proof and proof not in WORK):
        reason = f"it was asked for or the change lies there, and neither side has it: {old.reason}"
        return _Found(name, about, "unknown", reason)
    return _Found(name, about, "excused", f"neither side has it: {old.reason}")


def _of_metric(result: Result, case: CaseRecord, name: str, row: MetricSummary | None) -> _Found:
    about: About = "cost" if name in case.costs or METRICS[name].is_cost else "speed"
    if not row:
        why = "the tokens came at once or an engine does not count it; gate another metric"
        if METRICS[name].may_be_zero:
            why = "no request of either side met the latency targets; raise them"
        reason = f"there is no figure for {text.metric_title(name)}, since {why}"
        return _Found(name, about, "unknown", reason, is_firm=name in case.speeds)
    margin, figure = result.margin_of(case.name, name), text.figure(result, row)
    if row.verdict == "slower":
        return _Found(name, about, "broken", figure)
    if not sequential.clears(row.interval, margin):
        shown = "that it is past the margin" if about == "cost" else "a slowdown"
        reason = f"{figure}, which neither shows {shown} nor rules out {percent(margin)}"
        return _Found(name, about, "unknown", reason)
    # Only a time limit may leave trials outside the blocks that were counted.
    made = {len(result.trials_of(case.name, target.name)) for target in result.targets}
    if made != {row.rounds} and not (result.gate and result.gate.time_limit_s):
        return _Found(name, about, "unknown", "some of its trials or blocks are missing")
    return _Found(name, about, "held", figure)


def _of_checks(
    result: Result, case: CaseRecord, rows: Sequence[CheckSummary], claims: Mapping[str, Claim]
) -> Iterator[_Found]:
    """Yields an obligation for each row about the candidate that a pass depends on."""
    candidate = result.targets[0 if result.kind == "check" else -1].name
    own = {row.name: row for row in rows if row.target == candidate or row.counts}
    for name, row in own.items():
        finding = result.finding(case.name, name, row.target)
        about = _about(row, is_judged=bool(finding and finding.agreement != "unjudged"))
        if row.counts:
            yield _Found(name, about, "broken", row.detail)
        elif row.status == "failed" and row.excuse:
            is_settled = (finding and finding.exemption) or name in case.settings.waivers
            state: State = "excused" if is_settled else "unknown"
            yield _Found(name, about, state, f"{row.detail} ({row.excuse})", is_firm=True)
        elif name == MATCHES and result.kind == "compare":
            yield from _of_matching(result, case, row, own.get(REPEATS))
        elif row.status == "passed" and row.gated:
            yield _Found(name, about, "held", row.detail)
        elif finding and finding.exemption and result.kind == "compare":
            is_required = name in claims and claims[name].is_required
            what = (
                f"this {SUBJECTS[name]} could not be judged"
                if name in SUBJECTS
                else "neither side can run this check"
            )
            reason = f"{what}: {row.detail}"
            yield _Found(name, about, "unknown" if is_required else "excused", reason)
        elif finding and (result.kind == "compare" or finding.baseline_runs_it):
            yield _Found(name, about, "unknown", f"the check was skipped: {row.detail}")


def _about(row: CheckSummary, is_judged: bool) -> About:
    if row.name in (MATCHES, REPEATS) and not (is_judged or row.evidence):
        return "equality"
    if row.name == PARSING_TIME:
        return "speed"
    return "lengths" if row.name == COUNTS else "requests" if row.name == FAILURES else "outputs"


def _of_matching(
    result: Result, case: CaseRecord, row: CheckSummary, repeats: CheckSummary | None
) -> Iterator[_Found]:
    """Yields whether a case's timed outputs are right, unless something else stands for that."""
    finding = result.finding(case.name, MATCHES, row.target)
    if not (result.gate and result.gate.outputs):
        return
    is_steady = not (repeats and repeats.status == "failed")  # or only its first trial is known
    if row.status == "passed" and (finding.agreement != "unjudged" if finding else is_steady):
        yield _Found(MATCHES, "outputs", "held", row.detail)
    elif not (case.unlike or KINDS[case.kind].has_form(case.settings.sampling, case.workload)):
        detail = (
            repeats.detail if repeats and row.status == "passed" and not finding else row.detail
        )
        reason = f"the outputs were not all judged: {detail}"
        yield _Found(MATCHES, "outputs", "unknown", reason, is_firm=not result.gated_in(case))


def _of_quality(result: Result, summary: Summary, case: CaseRecord) -> Iterator[_Found]:
    for row in (row for row in summary.quality if row.case == case.name):
        yield _Found(row.name, "quality", _OF_QUALITY.get(row.verdict, "held"), quality.clause(row))
    for each in (each for each in result.unjudged if each.case == case.name):
        reason = each.reason[0].lower() + each.reason[1:].rstrip(".")
        yield _Found(_UNJUDGED, "quality", "unknown", reason, is_firm=True)


def _untested(result: Result, claim: Claim) -> _Found:
    if claim.obstacle:
        return _Found(claim.name, "speed", "unknown", claim.obstacle)
    if (name := claim.name) in result.checks_left_out:
        return _Found(name, "outputs", "unknown", "it was not run, since the verdict was settled")
    why = (
        _OUT_OF_TIME.format("checks")
        if result.outputs_cut_short
        else "it was never put to the test"
    )
    return _Found(name, "outputs", "unknown", why)


def _of_the_whole(result: Result, summary: Summary, has_others: bool) -> Iterator[_Found]:
    """Yields what holds for the whole command, if it stands in the way or was asked for."""
    gate, failures = result.gate, [judge.failure for judge in result.judges if judge.failure]
    of_judges = (f for f in result.findings if f.name not in (*OF_TRIALS, *SUBJECTS))
    is_checked = any(finding.status == "passed" for finding in of_judges)
    if failures or (is_checked and not result.judges):
        yield _Found("reference", "outputs", "unknown", "the reference model could not be loaded")
    if result.outputs_cut_short:
        yield _Found("time", "outputs", "unknown", _OUT_OF_TIME.format("checks"), is_firm=True)
    if gate and result.kind == "import" and not result.accuracies:
        reason = f"unpaired runs neither show a slowdown nor rule out {percent(result.margin)}"
        yield _Found("speed", "speed", "unknown", reason)
    elif gate and result.kind == "compare" and not (result.gated_in(result.main) or gate.outputs):
        reason = "the timing is emulated and gate.outputs is off, so nothing was judged"
        yield _Found("speed", "speed", "unknown", reason, is_firm=True)
    elif not has_others:
        yield _Found("checks", "outputs", "unknown", "every check was skipped; choose others", True)
    if gate and gate.require_gain:
        yield _of_gain(result, summary)


def _of_gain(result: Result, summary: Summary) -> _Found:
    rows = [row for row in summary.metrics if row.gated and not result.is_cost(row)]
    if not rows:
        return _Found("gain", "gain", "unknown", "speed was not judged, so no gain is shown")
    best = max(rows, key=lambda row: (sequential.proven_gain(row.interval), row.speedup or 0))
    if sequential.proven_gain(best.interval):
        return _Found("gain", "gain", "held", text.figure(result, best))
    least = rule_of(result).least_gain
    is_open = any(not row.interval or row.interval[1] >= 1 + least for row in rows)
    what = "neither shows a gain nor rules out one" if is_open else "rules out a gain"
    return _Found(
        "gain", "gain", "unknown", f"{text.figure(result, best)}, which {what} of {percent(least)}"
    )
