"""The checks: how each runs its probes, under which options, and how it weighs the answers."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from abreast.checks import (
    aborts,
    images,
    long_context,
    loras,
    numerics,
    pooling,
    prefill_decode,
    steering,
    text,
)
from abreast.checks import probes as ask
from abreast.checks.extras import right_twice
from abreast.checks.matching import match_outputs
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.sampling import coincidence, goodness_of_fit
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import BadInput, suggest
from abreast.plan.scenarios import Scenario
from abreast.results.findings import (
    IMAGES,
    MATCHES,
    SUBJECTS,
    WORKLOAD,
    Answer,
    Answers,
    Golden,
    Probe,
    paired,
)
from abreast.stats.fit import ALPHA, least_of
from abreast.suite.load import Suite
from abreast.worker.engine import PAYLOAD

Test = Callable[[EngineUnderTest, list[Probe]], Outcome]
_Run = Callable[[EngineUnderTest, list[Probe]], Answers]
_SUSPICIOUS = 0.3  # a first p-value that is worth more tokens
_UNJUDGED = Outcome(
    "skipped", "with no reference, the engine's own log-probabilities say too little"
)


def _holds(
    engine: EngineUnderTest, probes: list[Probe], rules: Collection[str], claim: str
) -> Outcome:
    """Passes if no answer breaks these rules. `claim` words the pass."""
    answers = (engine.as_given and engine.first(probes)) or engine.generate(probes)
    if breach := engine.breach(probes, answers, {*rules, "vocabulary"}):
        return breach
    pairs = paired(probes, answers)
    tokens = sum(len(answer.token_ids) for _, answer in pairs)
    if rules == {"token"} and not (tokens := sum(map(len, engine.judge.read(pairs)))):
        return _UNJUDGED
    if "logprob" in rules and not engine.judge.reference:
        claim += ", as far as can be told with no reference"
    counts = {"tokens": f"{tokens:,} tokens", "outputs": f"{len(pairs)} outputs"}
    return Outcome("passed", claim.format(**counts))


def _steered(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if each token is right, and again in the other order, in rows that others left."""
    first = _RIGHT(engine, probes)
    if first.status != "passed":
        return first
    return engine.breach(probes, _backwards(engine, probes), {"token", "vocabulary"}) or first


def _fits(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if sampled tokens fit their distributions. Doubtful ones get a second look."""
    answers = engine.generate(probes)
    fit = goodness_of_fit(engine.judge, probes, answers)
    breach = engine.breach(probes, answers, {"token", "vocabulary"})
    if fit and not breach and ALPHA / 2 <= fit.p_value < _SUSPICIOUS:
        seeds, worst = random.Random(probes[0].seed), probes[fit.groups[0][1]].settings()
        doubtful = [probe for probe in probes if probe.settings() == worst]
        for _ in range(3):
            more = [probe.but(seed=seeds.getrandbits(31)) for probe in doubtful]
            probes, answers = probes + more, answers + engine.generate(more)
        fit = goodness_of_fit(engine.judge, probes, answers)
    if fit is None:
        return _UNJUDGED.after(breach)
    if misfits := fit.violations(looks=2):
        return failed(*misfits).after(breach)
    detail = (
        f"{fit.tokens:,} tokens fit their distributions (p = {least_of(fit.p_value, 2):.2g}), and "
        "none is outside its filters"
    )
    return Outcome("passed", detail).after(breach)


def _independent(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if the samples of one request agree no more than chance allows."""
    answers = engine.generate(probes)
    p_value, request, shared = coincidence(engine.judge, probes, answers)
    breach = engine.breach(probes, answers, {"once", "token", "logprob"})
    if p_value < ALPHA:
        problem = f"two samples share their first {shared} tokens (p = {p_value:.2g})"
        copied = failed(Violation("independence", problem, request=request))
        return breach.after(copied) if breach else copied
    if breach or math.isnan(p_value):
        return breach or _UNJUDGED
    count = sum(map(len, answers))
    detail = f"{count} samples agree no more often than by chance (p = {p_value:.2g})"
    return Outcome("passed", detail)


def _one_by_one(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """An engine with one stream for a batch would tell seeds apart by their rows alone."""
    answers = [engine.generate([probe])[0] for probe in probes]
    p_value, request, shared = coincidence(engine.judge, probes, answers)
    if p_value < ALPHA:
        problem = f"another seed gave the same first {shared} tokens (p = {p_value:.2g})"
        return failed(Violation("independence", problem, request=request))
    detail = f"{len(probes)} seeds agree no more often than by chance (p = {p_value:.2g})"
    return _UNJUDGED if math.isnan(p_value) else Outcome("passed", detail)


def _repeats(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if the batch gives the same outputs a second time."""
    expected: Sequence[list[Answer] | None] = engine.first(probes) or [None for _ in probes]
    again = engine.generate(probes)
    return match_outputs(engine.judge, probes, expected, again, engine.exact, same_stream=True)


def _as_alone(run: _Run, same_stream: bool = True) -> Test:
    def test(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
        expected: list[list[Answer] | None] = engine.alone(probes)
        if not engine.has("seeded"):  # one stream serves its whole batch
            expected = [None if p.temperature else e for p, e in zip(probes, expected, strict=True)]
        actual = run(engine, probes)
        return match_outputs(engine.judge, probes, expected, actual, engine.exact, same_stream)

    return test


def _as_without_drafts(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """The outputs with drafts are the ones on trial, whichever launch gave them.

    Rejection sampling keeps the distribution, but may spend random numbers differently.
    """
    if "no-speculation" not in engine.variations:
        return _as_alone(EngineUnderTest.generate, same_stream=False)(engine, probes)
    answered = [(p, own) for p, own in zip(probes, engine.alone(probes), strict=True) if own]
    asked, drafted = [probe for probe, _ in answered], [own for _, own in answered]
    if not asked:
        return Outcome("skipped", "no request was answered with drafts")
    return match_outputs(engine.judge, asked, engine.generate(asked), drafted, engine.exact)


def _backwards(engine: EngineUnderTest, probes: list[Probe]) -> Answers:
    return engine.generate(probes[::-1])[::-1]


def _among_neighbours(engine: EngineUnderTest, probes: list[Probe]) -> Answers:
    others = engine.usable(ask.neighbours(engine))
    mixed = [p for index, probe in enumerate(probes) for p in (others[index % len(others)], probe)]
    return engine.generate(mixed)[1::2]


def _on_a_warm_cache(engine: EngineUnderTest, probes: list[Probe]) -> Answers:
    """Asks backwards, so as to meet the newest prefixes first and the evicted ones last."""
    engine.generate(probes)
    return engine.generate(probes[::-1], keep_prefix_cache=True)[::-1]


NEW_LAUNCH, LONG = "launch", "long prompts"  # variations that take no option of the engine
# The counter that shows that a variation took effect.
_EVIDENCE = {
    "preemption": ("preemptions", "preemptions"),
    "prefix-cache": ("cached_prompt_tokens", "cached prompt tokens"),
    "speculation": ("accepted_tokens", "accepted draft tokens"),
    "speculating": ("accepted_tokens", "accepted draft tokens"),
}


@dataclass(frozen=True)
class Check:
    """A batch of probes, and a test that takes any probes, so that a failure can shrink."""

    name: str
    probes: Callable[[EngineUnderTest], list[Probe]]
    test: Test
    needs: str | None = None  # a feature
    variations: tuple[str, ...] = ()  # it runs under the first that the engine offers
    prepare: Callable[[EngineUnderTest, list[Probe]], object] | None = None  # before the variation
    each_case: bool = False
    # One of EXTRAS. It then runs on each case whose requests have that, unasked, and on no other.
    extra: str | None = None

    def suits(self, case: Scenario) -> bool:
        """Returns whether it can judge the answers of this case."""
        if case.kind.check:
            return self.name == case.kind.check
        return self.extra in case.workload.extras if self.extra else case.kind.has_tokens


def with_evidence(outcome: Outcome, variation: str | None, engine: EngineUnderTest) -> Outcome:
    """Returns a pass as a skip if the check never met the feature that it is about."""
    if outcome.status != "passed" or variation not in _EVIDENCE:
        return outcome
    counter, noun = _EVIDENCE[variation]
    if count := engine.counters[counter]:
        return outcome._replace(detail=f"{outcome.detail} ({count:,} {noun})")
    return Outcome("skipped", f"there were no {noun} to check")


def _invariance(
    name: str, run: _Run = EngineUnderTest.generate, variations: tuple[str, ...] = ()
) -> Check:
    test = _as_alone(run)
    return Check(f"{name}-invariance", ask.company, test, None, variations, EngineUnderTest.alone)


def _contract(rules: set[str], claim: str) -> Test:
    return partial(_holds, rules=rules, claim=claim)


_RIGHT = _contract({"token"}, "{tokens} are right to within rounding")
_EXACTLY_RIGHT = _contract(
    {"token", "logprob"}, "{tokens} and their log-probabilities are right to within rounding"
)
_STOPS = _contract(
    {"once", "ending", "stop-in-prompt", "text"}, "{outputs} end where they should, once each"
)
_LOGPROBS = _contract({"logprob", "sum"}, "those of {tokens} are right")
_BEAMS = _contract(
    {"once", "beams", "token", "sum"}, "{outputs} are distinct, in order and rightly scored"
)
_REPEATS = Check("batch-repeatability", ask.company, _repeats, prepare=EngineUnderTest.first)
_CHUNKS = _invariance("chunk", variations=("chunks",))
_SPECULATING = ("speculating", "speculation")
CHECKS = {
    check.name: check
    for check in (
        Check(WORKLOAD, lambda engine: ask.workload(engine.case), _RIGHT, each_case=True),
        Check("logprobs", ask.logprobs, _LOGPROBS, needs="logprobs"),
        Check("penalties", ask.penalties, _RIGHT),
        Check("logit-bias", steering.logit_bias, _steered, needs="logit_bias"),
        Check("allowed-tokens", steering.allowed_tokens, _steered, needs="allowed_token_ids"),
        Check("bad-words", steering.bad_words, _steered, needs="bad_words"),
        Check("sampling", ask.sampling, _fits),
        Check("unseeded-sampling", ask.unseeded, _fits, needs="seeded"),
        Check("independent-samples", ask.samples, _independent, needs="n"),
        Check("beam-search", ask.beams, _BEAMS, needs="beam_width"),
        Check("stopping", ask.stopping, _STOPS),
        Check("different-seeds", ask.seeds, _one_by_one),
        Check("divergence", numerics.divergence_probes, numerics.divergence, needs="logprobs"),
        Check("text", text.text_probes, text.text, needs="detailed"),
        Check("long-context", long_context.probes, long_context.test, variations=(LONG,)),
        Check("prefill-decode", prefill_decode.probes, prefill_decode.test, "logprobs", (LONG,)),
        Check("chat-template", text.chat_probes, text.chat_template, "messages", (LONG,)),
        Check("aborts", aborts.probes, aborts.test, needs="unread_tokens"),
        _REPEATS,
        _invariance("batch"),
        _invariance("order", _backwards),
        _invariance("neighbour", _among_neighbours),
        # Apart, so that a fault in seeds, or its waiver, does not hide one in attention.
        replace(_CHUNKS, probes=ask.greedy_company),
        replace(_CHUNKS, name="seeded-chunk-invariance", probes=ask.seeded_company, needs="seeded"),
        _invariance("preemption", variations=("preemption",)),
        _invariance("prefix-cache", _on_a_warm_cache, ("prefix-cache",)),
        replace(
            _invariance("speculation", variations=("speculation", "no-speculation")),
            test=_as_without_drafts,
        ),
        # Apart, so that a fault in sampled drafts does not hide one in attention.
        Check("speculation-greedy", ask.greedy_company, _EXACTLY_RIGHT, variations=_SPECULATING),
        Check("speculation-sampling", ask.repeating, _fits, variations=_SPECULATING),
        Check("speculation-stopping", ask.stopping, _STOPS, variations=_SPECULATING),
        Check(
            "speculation-steering", steering.greedy_bad_words, _steered, "bad_words", _SPECULATING
        ),
        replace(_REPEATS, name="launch-repeatability", variations=(NEW_LAUNCH,)),
        Check("pooling", pooling.probes, pooling.test, each_case=True, extra=PAYLOAD),
        Check(IMAGES, images.probes, right_twice, "image_chat", each_case=True, extra="image_chat"),
        Check("lora", loras.adapted, right_twice, "lora", extra="lora"),
        Check(
            "lora-and-none", loras.with_plain_ones, loras.right_side_by_side, "lora", extra="lora"
        ),
    )
}


def chosen_checks(suite: Suite, otherwise: Sequence[str]) -> list[Check]:
    """Returns those of `checks.only`, if it is set. Raises BadInput for an unknown name.

    matches-baseline is not among them, since it needs a baseline's outputs, nor are those of twins
    and parsers.
    """
    only, valid = suite.settings.checks.only, [*CHECKS, MATCHES, *SUBJECTS]
    for key, names in (("checks.only", only or ()), ("waivers", suite.settings.waivers)):
        for name in names:
            if name not in valid:
                source = suite.source_of(key)
                raise BadInput(f"{source}: unknown check {name!r} in {key}; {suggest(name, valid)}")
    wanted = otherwise if only is None else only
    return [check for name, check in CHECKS.items() if name in wanted]


def own_checks(case: Scenario) -> list[Check]:
    """Returns those that a case's extras bring, and those that it names if it is checked alone."""
    named = (case.settings.checks.only or ()) if case.is_checked_alone else ()
    return [c for name, c in CHECKS.items() if c.suits(case) and (c.extra or name in named)]


def matches_baseline(golden: Sequence[Golden]) -> Check:
    """Returns the check of a target against a baseline's outputs, live or stored."""

    def probes(engine: EngineUnderTest) -> list[Probe]:
        return [p for batch in golden if batch.case == engine.case.name for p in batch.probes]

    def test(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
        expected = {
            fitted.but(logprobs=None): answers
            for batch in golden
            if batch.case == engine.case.name
            for probe, answers in zip(batch.probes, batch.answers(), strict=True)
            for fitted in engine.usable([probe])
        }
        old = [expected.get(probe.but(logprobs=None)) or None for probe in probes]
        return match_outputs(engine.judge, probes, old, engine.generate(probes), engine.exact)

    return Check(MATCHES, probes, test, each_case=True)
