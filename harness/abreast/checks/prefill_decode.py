"""`prefill-decode`: the engine scores its own output again as a prompt. It needs no reference."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from abreast.checks import numerics
from abreast.checks.judge import OWN_TOP
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.scorer import output_lists, prompt_lists
from abreast.checks.under_test import EngineUnderTest
from abreast.results.findings import Probe, paired
from abreast.stats.logprobs import Listed, error

_PROMPTS, _OUTPUT = 6, 32
_PROMPT = 120  # so that decoding completes a block of up to 128 tokens, for the cache to find
_CUTS = (12, 16, 20, 24, 28, 31)  # tokens of an output that become part of a prompt


class _Again(NamedTuple):
    """One token of an output, as it was decoded and as it was scored again."""

    request: int
    position: int
    decoded: Listed
    prefilled: Listed


def probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns greedy requests whose outputs cross the edge of a block."""
    make, longest = engine.prompts("prefill-decode").probe, min(_PROMPT, engine.reach - _OUTPUT - 1)
    return [make(max(1, longest - i), _OUTPUT, logprobs=OWN_TOP) for i in range(_PROMPTS)]


def test(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Fails if the two differ by more than rounding, or at all in a batch-invariant mode."""
    answers = engine.generate(probes)
    pairs = paired(probes, answers)
    if breach := engine.breach(probes, answers, {"once", "vocabulary"}) or numerics.unlisted(pairs):
        return breach
    ways = {}
    if "prefix-cache" in engine.variations or engine.target.can.has_front_end:
        hits = list(_from_cuts(engine, pairs, _CUTS, keep_prefix_cache=True))
        ways["after a cache hit" if engine.counters["cached_prompt_tokens"] else "cut short"] = hits
    ways["with no cache hit"] = list(_afresh(engine, pairs))
    if not all(ways.values()) or any(not each.prefilled for way in ways.values() for each in way):
        return failed(
            Violation("logprob", "it gave no log-probabilities for its output as a prompt")
        )
    if engine.launch.is_batch_invariant or engine.case.settings.checks.batch_invariant:
        return _equal(ways)
    means = {way: fmean(error(*each[2:]) for each in found) for way, found in ways.items()}
    # Each of the two has an error of its own.
    factor, judge = math.sqrt(2) * numerics.limit(engine.judge), engine.judge
    most = factor * judge.rounding.mean_error
    if max(means.values()) > most and judge.reference:  # some texts magnify rounding
        most = max(most, factor * fmean(f for floors in judge.floors(pairs) for f in floors))
    listed = ", and ".join(f"{means[way]:.2g} {way} ({len(ways[way])} tokens)" for way in ways)
    detail = f"prefill differs from decode by a mean of {listed}; rounding explains {most:.2g}"
    if max(means.values()) > most:
        return failed(Violation("divergence", detail, size=max(means.values())))
    return Outcome("passed", detail)


def _afresh(engine: EngineUnderTest, pairs: numerics.Pairs) -> Iterator[_Again]:
    if not engine.has("prompt_logprobs") or engine.has("scores_by_decoding"):
        for cut in _CUTS[::2]:  # apart, or one would find the other's blocks
            yield from _from_cuts(engine, pairs, [cut], keep_prefix_cache=False)
        return
    again = [
        Probe(prompt=(*probe.prompt, *answer.token_ids), max_tokens=1, prompt_logprobs=OWN_TOP)
        for probe, answer in pairs
    ]
    for request, samples in enumerate(engine.generate(again)):
        probe, answer = pairs[request]
        scored = [each for sample in samples for each in prompt_lists(again[request], sample)]
        is_whole = len(scored) == len(again[request].prompt) - 1
        for position, decoded in enumerate(output_lists(answer)):
            prefilled = scored[len(probe.prompt) - 1 + position] if is_whole else {}
            yield _Again(request, position, decoded, prefilled)


def _from_cuts(
    engine: EngineUnderTest, pairs: numerics.Pairs, cuts: list[int] | tuple[int, ...], **how: bool
) -> Iterator[_Again]:
    """Prompt log-probabilities bypass the cache, so each cut is asked for its next token."""
    places = [(r, cut) for r, (_, a) in enumerate(pairs) for cut in cuts if cut < len(a.token_ids)]
    again = [
        pairs[r][0].but(prompt=(*pairs[r][0].prompt, *pairs[r][1].token_ids[:cut]), max_tokens=1)
        for r, cut in places
    ]
    again = engine.usable(probe.but(min_tokens=0, ignore_eos=True) for probe in again)
    for (request, cut), samples in zip(places, engine.generate(again, **how), strict=True):
        lists = [each for sample in samples for each in output_lists(sample)]
        yield _Again(request, cut, output_lists(pairs[request][1])[cut], next(iter(lists), {}))


def _equal(ways: dict[str, list[_Again]]) -> Outcome:
    for way, found in ways.items():
        for request, position, decoded, prefilled in found:
            if apart := error(decoded, prefilled):
                problem = (
                    f"{way}, prefill differs from decode by {apart:.2g}, and a batch-invariant "
                    "mode allows no difference"
                )
                return failed(Violation("invariant", problem, position, request, size=apart))
    listed = ", and ".join(f"{len(found)} tokens {way}" for way, found in ways.items())
    return Outcome("passed", f"prefill equals decode to the last bit: {listed}")
