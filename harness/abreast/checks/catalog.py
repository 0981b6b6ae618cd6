"""The checks: what each asks of an engine, under which options, and how its answers are judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from abreast.checks import probes as ask
from abreast.checks.experiments import (
    among_neighbours,
    as_alone,
    backwards,
    fits,
    holds,
    independent,
    on_a_warm_cache,
    one_by_one,
    repeats,
)
from abreast.checks.matching import match_outputs
from abreast.checks.outcome import Outcome
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import BadInput, suggest
from abreast.results.findings import MATCHES, Answers, Golden, Probe
from abreast.suite.load import Suite

NEW_LAUNCH = "launch"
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
    probes: Callable[[EngineUnderTest], list[Probe]]
    test: Callable[
        [EngineUnderTest, list[Probe]], Outcome
    ]  # of any probes, so that a failure can shrink
    needs: str | None = None  # a feature
    variations: tuple[str, ...] = ()  # it runs under the first that the engine offers
    prepare: Callable[[EngineUnderTest, list[Probe]], object] | None = (
        None  # on the target as given
    )
    each_case: bool = False


def with_evidence(outcome: Outcome, variation: str | None, engine: EngineUnderTest) -> Outcome:
    """A check that never met its feature could not have failed."""
    if outcome.status != "passed" or variation not in _EVIDENCE:
        return outcome
    counter, noun = _EVIDENCE[variation]
    if count := engine.counters[counter]:
        return outcome._replace(detail=f"{outcome.detail} ({count:,} {noun})")
    return Outcome("skipped", f"there were no {noun} to check")


def _invariance(
    name: str,
    run: Callable[[EngineUnderTest, list[Probe]], Answers] = EngineUnderTest.generate,
    variations: tuple[str, ...] = (),
    same_stream: bool = True,
) -> Check:
    test = as_alone(run, same_stream)
    return Check(f"{name}-invariance", ask.company, test, None, variations, EngineUnderTest.alone)


def _contract(rules: set[str], claim: str) -> Callable[[EngineUnderTest, list[Probe]], Outcome]:
    return partial(holds, rules=rules, claim=claim)


_RIGHT = _contract({"token"}, "{tokens} are right to within rounding")
_STOPS = _contract(
    {"once", "ending", "stop-in-prompt", "text"}, "{outputs} end where they should, once each"
)
_SPECULATING = ("speculating", "speculation")
CHECKS = {
    check.name: check
    for check in (
        Check("workload", lambda engine: ask.workload(engine.case), _RIGHT, each_case=True),
        Check(
            "logprobs",
            ask.logprobs,
            _contract({"logprob", "sum"}, "those of {tokens} are right"),
            needs="logprobs",
        ),
        Check("penalties", ask.penalties, _RIGHT),
        Check("sampling", ask.sampling, fits),
        Check("independent-samples", ask.samples, independent, needs="n"),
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
        Check("different-seeds", ask.seeds, one_by_one),
        Check("batch-repeatability", ask.company, repeats),
        _invariance("batch"),
        _invariance("order", backwards),
        _invariance("neighbour", among_neighbours),
        # Apart, so that a fault in seeds, or its waiver, does not hide one in attention.
        replace(_invariance("chunk", variations=("chunks",)), probes=ask.greedy_company),
        replace(
            _invariance("seeded-chunk", variations=("chunks",)),
            probes=ask.seeded_company,
            needs="seeded",
        ),
        _invariance("preemption", variations=("preemption",)),
        _invariance("prefix-cache", on_a_warm_cache, ("prefix-cache",)),
        # Rejection sampling keeps the distribution, but may spend random numbers differently.
        _invariance("speculation", variations=("speculation", "no-speculation"), same_stream=False),
        Check("speculation-sampling", ask.repeating, fits, variations=_SPECULATING),
        Check("speculation-stopping", ask.stopping, _STOPS, variations=_SPECULATING),
        Check(
            "launch-repeatability", ask.company, repeats, None, (NEW_LAUNCH,), EngineUnderTest.first
        ),
    )
}


def chosen_checks(suite: Suite, otherwise: Sequence[str]) -> list[Check]:
    """Returns those of `checks.only`, if it is set. Raises BadInput for an unknown name.

    matches-baseline is not among them, since it needs a baseline's outputs.
    """
    only, valid = suite.settings.checks.only, [*CHECKS, MATCHES]
    for key, names in (("checks.only", only or ()), ("waivers", suite.settings.waivers)):
        for name in names:
            if name not in valid:
                source = suite.source_of(key)
                raise BadInput(f"{source}: unknown check {name!r} in {key}; {suggest(name, valid)}")
    return [
        check for name, check in CHECKS.items() if name in (otherwise if only is None else only)
    ]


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
        new, exact = engine.generate(probes), engine.case.settings.checks.exact
        return match_outputs(engine.judge, probes, old, new, exact=exact, same_stream=False)

    return Check(MATCHES, probes, test, each_case=True)
