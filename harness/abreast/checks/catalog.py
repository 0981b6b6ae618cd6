"""The checks: what each asks of an engine, under which options, and how its answers are judged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from abreast.checks import probes as ask
from abreast.checks.bench import Bench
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
from abreast.checks.outcome import Outcome
from abreast.results.findings import Answers, Probe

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


def _invariance(
    name: str,
    run: Callable[[Bench, list[Probe]], Answers] = Bench.generate,
    variations: tuple[str, ...] = (),
    same_stream: bool = True,
) -> Check:
    test = as_alone(run, same_stream)
    return Check(f"{name}-invariance", ask.company, test, None, variations, Bench.alone)


def _contract(rules: set[str], claim: str) -> Callable[[Bench, list[Probe]], Outcome]:
    return partial(holds, rules=rules, claim=claim)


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
        Check("launch-repeatability", ask.company, repeats, None, (NEW_LAUNCH,), Bench.first),
    )
}
