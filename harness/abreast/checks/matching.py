"""Two runs of the same requests: are their differences rounding, a new random stream, or a bug?"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.checks.judge import Judge
from abreast.checks.outcome import Outcome, Violation, failed, unshared
from abreast.checks.rules import located, violations
from abreast.checks.sampling import goodness_of_fit
from abreast.results.findings import Answer, Answers, Probe
from abreast.results.records import first_difference
from abreast.stats.fit import ALPHA, at_least


class _Pair(NamedTuple):
    request: int
    probe: Probe
    expected: Answer
    actual: Answer
    split: int | None  # where they first differ


def match_outputs(
    judge: Judge,
    probes: Sequence[Probe],
    expected: Sequence[list[Answer] | None],
    actual: Answers,
    exact: bool = False,
    same_stream: bool = False,
) -> Outcome:
    """Returns how two runs agree. With no pair of outputs to compare, that is never a pass.

    A fault that shows in just the same way in both runs is no difference between them. A request
    with nothing expected of it is still held to its contracts.
    """
    pairs = [
        _Pair(request, probe, old, new, first_difference(old.token_ids, new.token_ids))
        for request, probe in enumerate(probes)
        if probe.seeded or not probe.temperature
        for old, new in zip(expected[request] or (), actual[request], strict=False)
    ]
    apart = [pair for pair in pairs if pair.split is not None]
    if exact and apart:
        return _unjudged(judge, apart, "and --exact allows no difference")
    faults = list(_new_faults(judge, probes, expected, actual, pairs))
    return _agreement(judge, probes, actual, pairs, same_stream).after(
        _wrong(*faults) if faults else None
    )


def _agreement(
    judge: Judge, probes: Sequence[Probe], actual: Answers, pairs: list[_Pair], same_stream: bool
) -> Outcome:
    apart = [pair for pair in pairs if pair.split is not None]
    if not pairs and any(probe.temperature and not probe.seeded for probe in probes):
        return _new_stream(judge, probes, actual, "the requests have no seeds")
    if not pairs:
        return Outcome("skipped", "no request has two outputs to compare", agreement="unjudged")

    greedy = [pair for pair in apart if not pair.probe.temperature]
    sampled = [pair for pair in apart if pair.probe.temperature]
    if unjudged := [p for p in greedy if not judge.read([(p.probe, p.actual)])[0]]:
        return _unjudged(judge, unjudged, "and nothing here can judge them")
    detail = f"{len(pairs) - len(apart):,} of {len(pairs):,} outputs are identical"
    if greedy:
        detail += f"; {len(greedy):,} greedy differ, with every token right to within rounding"
    if not sampled:
        return Outcome("passed", detail, agreement="within rounding" if greedy else "identical")
    if (p_value := _by_rounding(judge, pairs)) >= ALPHA:
        detail += f"; {len(sampled):,} sampled differ, as rounding explains"
        return Outcome("passed", detail, agreement="within rounding")
    if same_stream:
        odds = f"p = {p_value:.2g}"
        why = f"and rounding would not change so many seeded outputs ({len(sampled)}; {odds})"
        # Under another random stream, the same fault would show at other tokens.
        return _wrong(*(replace(_split(judge, pair, "seed", why), way=None) for pair in sampled))
    return _new_stream(judge, probes, actual, f"{detail}; the random stream has changed")


def _wrong(*violations: Violation) -> Outcome:
    return failed(*violations)._replace(agreement="wrong")


def _unjudged(judge: Judge, pairs: list[_Pair], why: str) -> Outcome:
    return failed(*(_split(judge, pair, "exact", why) for pair in pairs))._replace(
        agreement="unjudged"
    )


def _new_faults(
    judge: Judge,
    probes: Sequence[Probe],
    expected: Sequence[list[Answer] | None],
    actual: Answers,
    pairs: list[_Pair],
) -> Iterator[Violation]:
    before = violations(judge, probes, [samples or [] for samples in expected])
    known = (each for each in before if expected[each.request or 0] is not None)
    yield from unshared(violations(judge, probes, actual), known, probes)
    for pair in pairs if judge.reference is None else ():
        values = zip(pair.expected.logprobs or (), pair.actual.logprobs or (), strict=False)
        for position, (ours, theirs) in enumerate(list(values)[: pair.split]):
            if not abs((ours or 0) - (theirs or 0)) <= judge.rounding.tolerance:
                problem = f"its token's log-probability went from {ours} to {theirs}"
                violation = Violation("logprob", problem, position)
                yield located(violation, pair.request, pair.probe, pair.actual, judge.vocabulary)


def _by_rounding(judge: Judge, pairs: list[_Pair]) -> float:
    """Returns the p-value of so many seeded outputs parting, if only rounding turns draws."""
    sampled = [pair for pair in pairs if pair.probe.temperature]
    draws = sum(len(p.actual.token_ids) if p.split is None else p.split + 1 for p in sampled)
    rate = judge.rounding.flip_rate / min(1, *(pair.probe.temperature for pair in sampled))
    return at_least(sum(pair.split is not None for pair in sampled), draws, rate)


def _new_stream(judge: Judge, probes: Sequence[Probe], actual: Answers, detail: str) -> Outcome:
    fit = goodness_of_fit(judge, probes, actual)
    if fit is None:
        detail += ", and nothing here can judge its distribution"
        return Outcome("skipped", detail, agreement="unjudged")
    if misfits := fit.violations():
        return _wrong(*misfits)
    detail += f", and its {fit.tokens:,} tokens fit their distribution (p = {fit.p_value:.2g})"
    return Outcome("passed", detail, agreement="new stream")


def _split(judge: Judge, pair: _Pair, rule: str, why: str) -> Violation:
    def token(answer: Answer) -> str:
        if at >= len(answer.token_ids):
            return "nothing"
        [read] = judge.read([(pair.probe, answer)])
        chance = f" (probability {math.exp(read[at].logprob):.3g})" if read else ""
        return judge.vocabulary.show([answer.token_ids[at]]) + chance

    at = pair.split or 0
    problem = f"it gave {token(pair.actual)} in place of {token(pair.expected)}, {why}"
    violation = Violation(rule, problem, at)
    return located(violation, pair.request, pair.probe, pair.actual, judge.vocabulary)
