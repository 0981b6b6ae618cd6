"""The checks: what each asks of an engine, under which options, and how its answers are judged."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from abreast.checks import probes as ask
from abreast.checks.bench import Bench
from abreast.checks.differences import compare
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.rules import violations
from abreast.checks.sampling import coincidence, goodness_of_fit, kind_of
from abreast.measure.probes import Answer, Answers, Probe
from abreast.stats.fit import ALPHA, least_of

NEW_LAUNCH = "launch"
_SUSPICIOUS = 0.3  # a first p-value that is worth more tokens
_UNJUDGED = Outcome(
    "skipped", "with no reference, the engine's own log-probabilities say too little"
)
# The counter that shows that a variation took effect.
_EVIDENCE = {
    "preemption": ("preemptions", "preemptions"),
    "prefix-cache": ("cached_prompt_tokens", "cached prompt tokens"),
    "speculation": ("accepted_tokens", "accepted draft tokens"),
    "speculating": ("accepted_tokens", "accepted draft tokens"),
}


@dataclass(frozen=True)
class Check:
    name: str
    probes: Callable[[Bench], list[Probe]]
    test: Callable[[Bench, list[Probe]], Outcome]  # of any probes, so that a failure can shrink
    needs: str | None = None  # a feature
    variations: tuple[str, ...] = ()  # it runs under the first that the engine offers
    prepare: Callable[[Bench, list[Probe]], object] | None = None  # on the target as given
    each_case: bool = False


def with_evidence(outcome: Outcome, variation: str | None, bench: Bench) -> Outcome:
    """A check that never met its feature could not have failed."""
    if outcome.status != "passed" or variation not in _EVIDENCE:
        return outcome
    counter, noun = _EVIDENCE[variation]
    if count := bench.subject.counters[counter]:
        return outcome._replace(detail=f"{outcome.detail} ({count:,} {noun})")
    return Outcome("skipped", f"there were no {noun} to check")


def _breach(
    bench: Bench, probes: list[Probe], answers: Answers, rules: Collection[str]
) -> Outcome | None:
    return next(map(failed, violations(bench.judge, probes, answers, rules)), None)


def _holds(bench: Bench, probes: list[Probe], rules: Collection[str], claim: str) -> Outcome:
    answers = (bench.as_given and bench.first(probes)) or bench.generate(probes)
    if breach := _breach(bench, probes, answers, {*rules, "vocabulary"}):
        return breach
    pairs = [(probe, answer) for probe, own in zip(probes, answers, strict=True) for answer in own]
    tokens = sum(len(answer.token_ids) for _, answer in pairs)
    if rules == {"token"} and not (tokens := sum(map(len, bench.judge.read(pairs)))):
        return _UNJUDGED
    return Outcome(
        "passed", claim.format(tokens=f"{tokens:,} tokens", outputs=f"{len(pairs)} outputs")
    )


def _fits(bench: Bench, probes: list[Probe]) -> Outcome:
    """Two looks share the error rate: doubtful settings get three times as many tokens again."""
    answers = bench.generate(probes)
    fit = goodness_of_fit(bench.judge, probes, answers)
    if breach := _breach(bench, probes, answers, {"token", "vocabulary"}):
        return breach
    if fit and ALPHA / 2 <= fit.p_value < _SUSPICIOUS:
        seeds = random.Random(probes[0].seed)
        doubtful = [probe for probe in probes if kind_of(probe) == kind_of(fit.worst)]
        for _ in range(3):
            more = [probe.but(seed=seeds.getrandbits(31)) for probe in doubtful]
            probes, answers = probes + more, answers + bench.generate(more)
        fit = goodness_of_fit(bench.judge, probes, answers)
    if fit is None:
        return _UNJUDGED
    fit = fit._replace(p_value=least_of(fit.p_value, 2))
    if fit.p_value < ALPHA:
        return failed(fit.violation(probes))
    return Outcome(
        "passed",
        f"{fit.tokens:,} tokens fit their distributions (p = {fit.p_value:.2g}), and none is "
        "outside its filters",
    )


def _independent(bench: Bench, probes: list[Probe]) -> Outcome:
    answers = bench.generate(probes)
    p_value, request, shared = coincidence(bench.judge, probes, answers)
    if p_value < ALPHA:
        problem = f"two samples share their first {shared} tokens (p = {p_value:.2g})"
        return failed(Violation("independence", problem, request=request))
    if breach := _breach(
        bench, probes, answers, {"once", "token", "logprob"} if probes[0].n > 1 else ()
    ):
        return breach
    if math.isnan(p_value):
        return _UNJUDGED
    count = sum(map(len, answers))
    return Outcome(
        "passed", f"{count} samples agree no more than chance has it (p = {p_value:.2g})"
    )


def _one_by_one(bench: Bench, probes: list[Probe]) -> Outcome:
    """An engine with one stream for a batch would tell seeds apart by their rows alone."""
    answers = [bench.generate([probe])[0] for probe in probes]
    p_value, request, shared = coincidence(bench.judge, probes, answers)
    if p_value < ALPHA:
        problem = f"another seed gave the same first {shared} tokens (p = {p_value:.2g})"
        return failed(Violation("independence", problem, request=request))
    detail = f"{len(probes)} seeds agree no more than chance has it (p = {p_value:.2g})"
    return _UNJUDGED if math.isnan(p_value) else Outcome("passed", detail)


def _repeats(bench: Bench, probes: list[Probe]) -> Outcome:
    expected: Sequence[list[Answer] | None] = bench.first(probes) or [None for _ in probes]
    again = bench.generate(probes)
    return compare(bench.judge, probes, expected, again, exact=bench.exact, same_stream=True)


def _as_alone(
    run: Callable[[Bench, list[Probe]], Answers], same_stream: bool = True
) -> Callable[[Bench, list[Probe]], Outcome]:
    def test(bench: Bench, probes: list[Probe]) -> Outcome:
        expected: list[list[Answer] | None] = bench.alone(probes)
        if not bench.has("seeded"):  # one stream serves its whole batch
            expected = [None if p.temperature else e for p, e in zip(probes, expected, strict=True)]
        actual = run(bench, probes)
        return compare(
            bench.judge, probes, expected, actual, exact=bench.exact, same_stream=same_stream
        )

    return test


def _reversed(bench: Bench, probes: list[Probe]) -> Answers:
    return bench.generate(probes[::-1])[::-1]


def _among_neighbours(bench: Bench, probes: list[Probe]) -> Answers:
    others = bench.usable(ask.neighbours(bench))
    mixed = [p for index, probe in enumerate(probes) for p in (others[index % len(others)], probe)]
    return bench.generate(mixed)[1::2]


def _on_a_warm_cache(bench: Bench, probes: list[Probe]) -> Answers:
    """Backwards, so that it meets the newest prefixes first and the evicted ones last."""
    bench.generate(probes)
    return bench.generate(probes[::-1], keep_prefix_cache=True)[::-1]


def _invariance(
    name: str,
    run: Callable[[Bench, list[Probe]], Answers] = Bench.generate,
    variations: tuple[str, ...] = (),
    same_stream: bool = True,
) -> Check:
    test = _as_alone(run, same_stream)
    return Check(f"{name}-invariance", ask.company, test, None, variations, Bench.alone)


def _contract(rules: set[str], claim: str) -> Callable[[Bench, list[Probe]], Outcome]:
    return partial(_holds, rules=rules, claim=claim)


_RIGHT = _contract({"token"}, "{tokens} are right to within rounding")
_STOPS = _contract({"once", "ending", "text"}, "{outputs} end where they should, once each")
_SPECULATING = ("speculating", "speculation")
CHECKS = {
    check.name: check
    for check in (
        Check("workload", lambda bench: ask.workload(bench.case), _RIGHT, each_case=True),
        Check(
            "logprobs",
            ask.logprobs,
            _contract({"logprob", "sum"}, "those of {tokens} are right"),
            needs="logprobs",
        ),
        Check("penalties", ask.penalties, _RIGHT),
        Check("sampling", ask.sampling, _fits),
        Check("independent-samples", ask.samples, _independent, needs="n"),
        Check(
            "beam-search",
            ask.beams,
            _contract(
                {"once", "beams", "token", "sum"},
                "{outputs} are distinct, in order and rightly scored",
            ),
            needs="beam_width",
        ),
        Check("stopping", ask.stopping, _STOPS),
        Check("different-seeds", ask.seeds, _one_by_one),
        Check("batch-repeatability", ask.company, _repeats),
        _invariance("batch"),
        _invariance("order", _reversed),
        _invariance("neighbour", _among_neighbours),
        # Apart, so that a fault in seeds, or its waiver, does not hide one in attention.
        replace(_invariance("chunk", variations=("chunks",)), probes=ask.greedy_company),
        replace(
            _invariance("seeded-chunk", variations=("chunks",)),
            probes=ask.seeded_company,
            needs="seeded",
        ),
        _invariance("preemption", variations=("preemption",)),
        _invariance("prefix-cache", _on_a_warm_cache, ("prefix-cache",)),
        # Rejection sampling keeps the distribution, but may spend random numbers differently.
        _invariance("speculation", variations=("speculation", "no-speculation"), same_stream=False),
        Check("speculation-sampling", ask.repeating, _fits, variations=_SPECULATING),
        Check("speculation-stopping", ask.stopping, _STOPS, variations=_SPECULATING),
        Check("launch-repeatability", ask.company, _repeats, None, (NEW_LAUNCH,), Bench.first),
    )
}
