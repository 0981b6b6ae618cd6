"""Checks that average the error of log-probabilities, where no single token would show a fault."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from abreast.checks.judge import OWN_TOP, Judge
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.scorer import output_lists
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import Unsupported
from abreast.results.findings import Answer, ErrorBand, Probe, paired
from abreast.stats.fit import ALPHA
from abreast.stats.logprobs import error, kl_divergences
from abreast.stats.paired import mean_interval

Pairs = Sequence[tuple[Probe, Answer]]
_PROMPTS, _OUTPUT, _BAND = 32, 64, 32
_LEAST = 1e-9  # of a floor, which is 0 where two precisions agree to the last bit


class Errors(NamedTuple):
    """Of one answer, at each of its tokens."""

    start: int  # the position of the first
    given: list[float]
    floor: list[float]

    @property
    def ratio(self) -> float:
        """How many times the floor its mean error is."""
        return max(_LEAST, fmean(self.given)) / max(_LEAST, fmean(self.floor))


def limit(judge: Judge) -> float:
    """Returns how many times the floor a right engine's mean error may be.

    In 16 bits, the error comes from storing numbers, which all engines do alike. In 32, it comes
    from the order of sums, which is each kernel's own, and room for that hides no fault.
    """
    return 1.4 if judge.dtype.endswith("16") else 16


def referee(engine: EngineUnderTest) -> Judge:
    """Returns the judge that has a reference, even of a quantised engine. Raises Unsupported."""
    judge = engine.judge.unquantised or engine.judge
    if not judge.reference:
        raise Unsupported("it takes a reference model")
    return judge


def errors_of(judge: Judge, pairs: Pairs, own_floor: bool) -> list[Errors]:
    """Returns them with the floor of these very tokens, or else with that of the judge's sample."""
    usual = ([judge.rounding.mean_error] * len(answer.token_ids) for _, answer in pairs)
    floors = judge.floors(pairs) if own_floor else usual
    readings = judge.read(pairs)
    return [
        Errors(len(probe.prompt), list(map(error, (r.top for r in read), output_lists(answer))), f)
        for (probe, answer), read, f in zip(pairs, readings, floors, strict=True)
    ]


def kl_of(judge: Judge, pairs: Pairs) -> list[float]:
    """Returns each answer's mean KL divergence from the reference."""
    true = [[reading.top for reading in read] for read in judge.read(pairs)]
    return kl_divergences(true, [output_lists(answer) for _, answer in pairs], OWN_TOP)


def band(errors: Sequence[Errors], positions: range) -> ErrorBand:
    """Returns the means over the tokens at these positions."""
    found = [
        (position, given, floor)
        for each in errors
        for position, (given, floor) in enumerate(zip(*each[1:], strict=True), each.start)
        if position in positions
    ]
    places, given, floor = zip(*found, strict=True)
    means = {"error": fmean(given), "floor": fmean(floor)}
    return ErrorBand(first=min(places), last=max(places), tokens=len(found), **means)


def unlisted(pairs: Pairs) -> Outcome | None:
    """Returns a failure if some token has no log-probabilities to average."""
    for request, (_, answer) in enumerate(pairs):
        if not 0 < len(answer.token_ids) == (count := len(output_lists(answer))):
            problem = f"it has {count} log-probabilities for {len(answer.token_ids)} tokens"
            return failed(Violation("logprob", problem, request=request))
    return None


def divergence_probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns greedy requests of many lengths, with some 2,000 tokens of output in all."""
    make = engine.prompts("divergence").probe
    return [make(8 + index, _OUTPUT, logprobs=OWN_TOP) for index in range(_PROMPTS)]


def divergence(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Fails if the mean error is surely over the limit. The prompt is the unit."""
    judge, answers = referee(engine), engine.generate(probes)
    pairs = paired(probes, answers)
    if breach := engine.breach(probes, answers, {"once", "vocabulary"}) or unlisted(pairs):
        return breach
    tokens = f"{sum(len(answer.token_ids) for _, answer in pairs):,} tokens"
    if engine.judge.quantisation:
        return _of_quality(engine, kl_of(judge, pairs), tokens)
    # In 32 bits the limit is so wide that the sample's floor will do for a pass.
    for own_floor in (True,) if judge.dtype.endswith("16") else (False, True):
        errors = errors_of(judge, pairs, own_floor)
        ratios = [math.log(each.ratio) for each in errors]
        low, mean = math.exp(mean_interval(ratios, ALPHA)[0]), math.exp(fmean(ratios))
        if mean <= limit(judge):
            break
    whole = band(errors, range(1 << 62))
    detail = (
        f"over {tokens}, the mean error is {whole.error:.2g} and the floor {whole.floor:.2g}: "
        f"{mean:,.2f} times in the typical prompt, with {limit(judge):g} allowed"
    )
    outcome = Outcome("passed", detail)
    if low > limit(judge):
        outcome = failed(Violation("divergence", detail, size=mean))
    return outcome._replace(errors=list(_bands(errors)))


def _of_quality(engine: EngineUnderTest, divergences: list[float], tokens: str) -> Outcome:
    most = engine.case.settings.quality.max_kl
    detail = (
        f"with {engine.judge.quantisation}, the mean KL divergence over {tokens} is "
        f"{fmean(divergences):.2g}, and quality.max_kl is {most:g}"
    )
    is_worse = mean_interval(divergences, ALPHA)[0] > most
    violation = Violation("divergence", detail, size=fmean(divergences))
    return failed(violation) if is_worse else Outcome("passed", detail)


def _bands(errors: Sequence[Errors]) -> Iterator[ErrorBand]:
    positions = (p for each in errors for p in range(each.start, each.start + len(each.given)))
    for index in sorted({position // _BAND for position in positions}):
        yield band(errors, range(index * _BAND, (index + 1) * _BAND))
