"""The outputs of timed trials: judged where they differ, and shown as text or as pictures."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from abreast.checks import excerpts
from abreast.checks.checker import Checked
from abreast.checks.judge import Judge
from abreast.checks.judges import Judges
from abreast.checks.matching import match_outputs
from abreast.checks.outcome import Outcome, Violation, failed, unshared
from abreast.checks.served import Judged, differing, judge_served, unjudged
from abreast.errors import Unsupported
from abreast.images.pictures import draw_pictures
from abreast.model.checkpoint import UNKNOWN
from abreast.model.tokenizer import Vocabulary
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.plan.targets import limits_of
from abreast.results.cases import CaseRecord
from abreast.results.findings import FORM, MATCHES, Difference, Finding, Golden, Picture, as_probes
from abreast.results.records import Launch, Output, Trial
from abreast.results.result import Result
from abreast.system.text import counted
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import Target

_MOST, _MOST_IN_A_CASE = 20, 4
_POOLED = 8  # trials of a case with no seeds
_NOT_IN_OUTPUTS = {"priority", "cache_salt", "cancellation"}
_SHOWN = {"token": 12, "character": 60}  # on each side of the parting


def differences(plan: Plan, result: Result) -> Iterator[Difference]:
    """Yields the first few places where outputs part, as text."""
    pairs = itertools.product(plan.cases, result.targets[1:])
    found = (itertools.islice(_of(result, case, t.name), _MOST_IN_A_CASE) for case, t in pairs)
    return itertools.islice(itertools.chain.from_iterable(found), _MOST)


def _of(result: Result, case: Scenario, target: str) -> Iterator[Difference]:
    old, new = (result.trials_of(case.name, name) for name in (result.targets[0].name, target))
    if not (old and new) or old[0].salt != new[0].salt or result.case(case.name).is_unseeded:
        return
    vocabulary = Vocabulary(case.checkpoint)

    def words(output: Output, unit: str, start: int, end: int) -> str:
        if unit == "character":
            return (output.text or "")[max(0, start) : end]
        ids = list(output.token_ids[max(0, start) : end])
        known = vocabulary.has_text and all(0 <= token < vocabulary.size for token in ids)
        return vocabulary.tokenizer.decode(ids, special_tokens=True) if known else str(ids)

    for index, (ours, theirs) in enumerate(zip(old[0].outputs, new[0].outputs, strict=True)):
        if found := ours.difference(theirs):
            place, unit = found
            yield Difference(
                case=case.name,
                target=target,
                request=index // case.settings.sampling.width,
                where=f"{unit} {place}",
                shared=words(ours, unit, place - _SHOWN[unit], place),
                baseline=words(ours, unit, place, place + _SHOWN[unit]),
                candidate=words(theirs, unit, place, place + _SHOWN[unit]),
            )


def judge_trials(plan: Plan, result: Result, judges: Judges) -> Iterator[Finding]:
    """Yields the judge's word on each case and candidate whose tokens are not the baseline's."""
    baseline, *candidates = plan.targets
    launches = {launch.id: launch for launch in result.launches}
    for target, case in itertools.product(candidates, plan.cases):
        stored = result.case(case.name)
        old, new = (result.trials_of(case.name, side.name) for side in (baseline, target))
        if not (old and new) or case.settings.checks.exact or stored.unlike:
            continue
        words = ""
        if stored.workload.is_too_long_to_judge:
            stored, first, new, words = excerpts.of_trials(stored, old[0], new)
            old = [first]
        if not new:
            continue
        launch = launches[new[0].launch]
        if all(case.side(each).can.batches_alike for each in (baseline, target)):
            found = _of_engines(case, stored, target, launch, old, new, judges)
        else:
            found = _of_servers(case, stored, target, launch, old[0], new, judges)
        yield from (each.model_copy(update={"detail": each.detail + words}) for each in found)


def _of_engines(
    case: Scenario,
    stored: CaseRecord,
    target: Target,
    launch: Launch,
    old: Sequence[Trial],
    trials: Sequence[Trial],
    judges: Judges,
) -> Iterator[Finding]:
    new = [trial for trial in trials if all(output.token_ids for output in trial.outputs)]
    if not case.settings.checks.reference:
        return
    expected = stored.golden(old[0])
    distinct = {repr(batch.token_ids): batch for batch in map(stored.golden, new)}
    others = [
        b for b in distinct.values() if stored.is_unseeded or b.token_ids != expected.token_ids
    ]
    if not others:
        return
    judges.launcher.progress.announce(f"judging the outputs of {case.name}")
    if not (judge := judges.of(case, target, launch)).reference:
        return
    if stored.is_unseeded:  # no two trials are alike, so they make one sample
        count = min(_POOLED, len(old), len(others))
        expected = _pooled([stored.golden(trial) for trial in old[:count]])
        others = [_pooled(others[:count])]
    outcome = _worst(judge, expected, others)
    longest = max(len(probe.prompt) + probe.max_tokens for probe in expected.probes)
    yield Checked(case.name, MATCHES, target, expected.probes, {}, longest, outcome).finding()


def judge_forms(plan: Plan, result: Result) -> Iterator[Finding]:
    """Yields whether the candidate's timed answers have their form, wherever one is asked for."""
    baseline, candidate = (target.name for target in plan.targets)
    for case in plan.cases:
        stored = result.case(case.name)
        trials = [result.trials_of(case.name, name) for name in (baseline, candidate)]
        if not (all(trials) and case.kind.has_form(case.settings.sampling, case.workload)):
            continue
        found = partial(Finding, case=case.name, name=FORM, target=candidate)
        try:
            old, new = (_malformed(case, stored, each) for each in trials)
        except Unsupported as lack:
            yield found(status="skipped", detail=str(lack))
            continue
        if own := unshared(new, old, as_probes(case.workload, case.settings.sampling)):
            yield found(status="failed", detail=failed(*own).detail, request=own[0].request)
        elif new:
            known = partial(found, status="failed", exemption="already there")
            yield known(detail=failed(*new).detail, request=new[0].request)
        else:
            count = counted(len(trials[1][0].outputs), "answer")
            yield found(status="passed", detail=f"{count} a trial have the form that was asked for")


def _malformed(case: Scenario, stored: CaseRecord, trials: Sequence[Trial]) -> list[Violation]:
    whole = (trial.outputs for trial in trials if not trial.outputs_left_out)
    found = (
        each for outputs in whole for each in case.kind.malformed(stored, outputs, case.checkpoint)
    )
    return [Violation(rule, problem, request=request) for request, rule, problem in found]


def _of_servers(
    case: Scenario,
    stored: CaseRecord,
    target: Target,
    launch: Launch,
    old: Trial,
    trials: Sequence[Trial],
    judges: Judges,
) -> Iterator[Finding]:
    """A server batches requests as they happen to arrive, so a difference alone is no fault."""
    alike = (new for new in trials if new.salt == old.salt and differing(old, new))
    distinct = {repr([(o.token_ids, o.text) for o in new.outputs]): new for new in alike}
    if not (others := list(distinct.values())[: _POOLED if stored.is_unseeded else None]):
        return
    judges.launcher.progress.announce(f"judging the outputs of {case.name}")
    if reason := _why_no_reference(case):
        found = [Judged([], unjudged(old, others[0], reason))]
    elif not (judge := judges.of(case, target, launch)).reference:
        found = [Judged([], unjudged(old, others[0], "there is no reference model"))]
    else:
        found = [judge_served(judge, stored, launch, old, new) for new in others]
    probes, outcome = max(
        found,
        key=lambda each: (each.outcome.status == "failed", each.outcome.agreement == "unjudged"),
    )
    longest = max((len(probe.prompt) + probe.max_tokens for probe in probes), default=0)
    yield Checked(case.name, MATCHES, target, probes, {}, longest, outcome).finding()


def _why_no_reference(case: Scenario) -> str | None:
    settings = case.settings
    if case.kind.has_form(settings.sampling, case.workload):
        return "the reference knows no grammar"
    if any(request.chat for request in case.workload.requests):
        return "the server put the tools into the prompts itself, so their tokens are not known"
    if needs := sorted(
        {name for r in case.workload.requests for name in r.needs} - _NOT_IN_OUTPUTS
    ):
        return f"the reference knows nothing of {' or '.join(needs)}"
    if case.checkpoint.revision == UNKNOWN or not Vocabulary(case.checkpoint).has_text:
        return "the server's model is not known; pass --model"
    return None if settings.checks.reference else "checks.reference is off"


def _pooled(batches: Sequence[Golden]) -> Golden:
    probes = [probe for batch in batches for probe in batch.probes]
    ids = [samples for batch in batches for samples in batch.token_ids]
    return Golden(case=batches[0].case, probes=probes, token_ids=ids)


def _worst(judge: Judge, baseline: Golden, candidates: Sequence[Golden]) -> Outcome:
    """Returns the outcome of the first set of outputs that is wrong, or else of the last."""
    for batch in candidates:
        outcome = match_outputs(judge, batch.probes, baseline.answers(), batch.answers())
        if outcome.status == "failed":
            break
    return outcome


def pictures(plan: Plan, result: Result, launcher: Launcher) -> Iterator[Picture]:
    """Yields each target's images, in every case that has a decoder and no pictures yet."""
    cuda = [launch.device for launch in result.launches if launch.device.startswith("cuda")]
    drawn = {picture.case for picture in result.pictures}
    for case in (case for case in plan.cases if case.checkpoint.decoder and case.name not in drawn):
        firsts = [t for side in result.targets for t in result.trials_of(case.name, side.name)[:1]]
        launcher.progress.announce(f"decoding the images of {case.name}")
        decoder = launcher.helper("decoder", limits_of(case.settings.measure))
        yield from draw_pictures(firsts, case.checkpoint, decoder, [*cuda, "cpu"][0])
        launcher.stop([decoder])
