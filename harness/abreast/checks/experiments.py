"""The ways in which a check runs its probes and weighs the answers."""

import math
import random
from collections.abc import Callable, Collection, Sequence

from abreast.checks import probes as ask
from abreast.checks.bench import Bench
from abreast.checks.differences import compare
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.rules import violations
from abreast.checks.sampling import coincidence, goodness_of_fit, kind_of
from abreast.results.findings import Answer, Answers, Probe
from abreast.stats.fit import ALPHA, least_of

_SUSPICIOUS = 0.3  # a first p-value that is worth more tokens
_UNJUDGED = Outcome(
    "skipped", "with no reference, the engine's own log-probabilities say too little"
)


def _breach(
    bench: Bench, probes: list[Probe], answers: Answers, rules: Collection[str]
) -> Outcome | None:
    return next(map(failed, violations(bench.judge, probes, answers, rules)), None)


def holds(bench: Bench, probes: list[Probe], rules: Collection[str], claim: str) -> Outcome:
    answers = (bench.as_given and bench.first(probes)) or bench.generate(probes)
    if breach := _breach(bench, probes, answers, {*rules, "vocabulary"}):
        return breach
    pairs = [(probe, answer) for probe, own in zip(probes, answers, strict=True) for answer in own]
    tokens = sum(len(answer.token_ids) for _, answer in pairs)
    if rules == {"token"} and not (tokens := sum(map(len, bench.judge.read(pairs)))):
        return _UNJUDGED
    if "sum" in rules and not bench.judge.reference:
        claim += ", as far as can be told with no reference"
    counts = {"tokens": f"{tokens:,} tokens", "outputs": f"{len(pairs)} outputs"}
    return Outcome("passed", claim.format(**counts))


def fits(bench: Bench, probes: list[Probe]) -> Outcome:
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


def independent(bench: Bench, probes: list[Probe]) -> Outcome:
    answers = bench.generate(probes)
    p_value, request, shared = coincidence(bench.judge, probes, answers)
    if p_value < ALPHA:
        problem = f"two samples share their first {shared} tokens (p = {p_value:.2g})"
        return failed(Violation("independence", problem, request=request))
    if breach := _breach(bench, probes, answers, {"once", "token", "logprob"}):
        return breach
    if math.isnan(p_value):
        return _UNJUDGED
    count = sum(map(len, answers))
    return Outcome(
        "passed", f"{count} samples agree no more than chance has it (p = {p_value:.2g})"
    )


def one_by_one(bench: Bench, probes: list[Probe]) -> Outcome:
    """An engine with one stream for a batch would tell seeds apart by their rows alone."""
    answers = [bench.generate([probe])[0] for probe in probes]
    p_value, request, shared = coincidence(bench.judge, probes, answers)
    if p_value < ALPHA:
        problem = f"another seed gave the same first {shared} tokens (p = {p_value:.2g})"
        return failed(Violation("independence", problem, request=request))
    detail = f"{len(probes)} seeds agree no more than chance has it (p = {p_value:.2g})"
    return _UNJUDGED if math.isnan(p_value) else Outcome("passed", detail)


def repeats(bench: Bench, probes: list[Probe]) -> Outcome:
    expected: Sequence[list[Answer] | None] = bench.first(probes) or [None for _ in probes]
    again = bench.generate(probes)
    return compare(bench.judge, probes, expected, again, exact=bench.exact, same_stream=True)


def as_alone(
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


def backwards(bench: Bench, probes: list[Probe]) -> Answers:
    return bench.generate(probes[::-1])[::-1]


def among_neighbours(bench: Bench, probes: list[Probe]) -> Answers:
    others = bench.usable(ask.neighbours(bench))
    mixed = [p for index, probe in enumerate(probes) for p in (others[index % len(others)], probe)]
    return bench.generate(mixed)[1::2]


def on_a_warm_cache(bench: Bench, probes: list[Probe]) -> Answers:
    """Backwards, so that it meets the newest prefixes first and the evicted ones last."""
    bench.generate(probes)
    return bench.generate(probes[::-1], keep_prefix_cache=True)[::-1]
