"""Whether sampled tokens follow their distribution, and whether samples are independent."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abreast.checks.judge import Judge, Place
from abreast.checks.outcome import Violation
from abreast.results.findings import Answers, Probe, paired
from abreast.results.records import first_difference
from abreast.stats import fit


class Fit(NamedTuple):
    p_value: float  # of all the tests together
    tokens: int
    worst: Probe  # stands for the settings that fit least
    symptom: str

    def violation(self, probes: Sequence[Probe]) -> Violation:
        """Returns the misfit, blamed on a request with the settings that fit least."""
        problem = f"{self.symptom} (p = {self.p_value:.2g}, from {self.tokens:,} tokens in all)"
        return Violation("distribution", problem, request=list(probes).index(self.worst))


def kind_of(probe: Probe) -> Probe:
    """Returns a probe's sampling settings alone, as a key."""
    return probe.but(prompt=(), seed=0, seeded=True, max_tokens=0, logprobs=None)


def goodness_of_fit(judge: Judge, probes: Sequence[Probe], answers: Answers) -> Fit | None:
    """Tests the sampled tokens against their distributions. None if none can be judged."""
    pairs = [(probe, answer) for probe, answer in paired(probes, answers) if probe.temperature]
    places: dict[Probe, list[Place]] = defaultdict(list)
    for (probe, _), readings in zip(pairs, judge.read(pairs), strict=True):
        places[kind_of(probe)] += [reading.place for reading in readings if reading.place]
    generator = np.random.default_rng([probe.seed for probe in probes])
    tests = [
        (p_value, symptom, kind)
        for kind, group in places.items()
        if group
        for symptom, p_value in _tests(group, generator).items()
    ]
    if not tests:
        return None
    p_value, symptom, kind = min(tests, key=lambda test: test[0])
    worst = next(probe for probe in probes if kind_of(probe) == kind)
    return Fit(fit.least_of(p_value, len(tests)), sum(map(len, places.values())), worst, symptom)


def _tests(places: list[Place], generator: np.random.Generator) -> dict[str, float]:
    rank = fit.points([place.by_rank for place in places], generator)
    ids = fit.points([place.by_id for place in places], generator)
    guess = fit.points([place.by_guess for place in places if place.by_guess], generator)
    lean = "likely" if rank.mean() < 0.5 else "unlikely"
    return {
        f"{lean} tokens come too often, as at another temperature": fit.shift(rank),
        "tokens of some ranks come too often": fit.shape(rank),
        "the least likely tokens come too often or too seldom": fit.tail(rank),
        "tokens of some ids come too often": fit.shape(ids),
        "the token that repeats earlier text comes too often or too seldom": fit.shift(guess),
    }


def coincidence(judge: Judge, probes: Sequence[Probe], answers: Answers) -> tuple[float, int, int]:
    """Finds how likely the most alike samples of a prompt were to agree for so long.

    Returns the p-value, the request of one of them, and the tokens that they share.
    """
    samples = [(i, a) for i, group in enumerate(answers) for a in group]
    readings = judge.read((probes[i], answer) for i, answer in samples)
    found = []
    for (ours, read), (theirs, _) in itertools.combinations(zip(samples, readings, strict=True), 2):
        if read and probes[ours[0]].prompt == probes[theirs[0]].prompt:
            shared = first_difference(ours[1].token_ids, theirs[1].token_ids)
            same = read[:shared]
            found.append((math.exp(sum(r.log_chance for r in same)), ours[0], len(same)))
    if not found:
        return math.nan, 0, 0
    chance, request, shared = min(found)
    return fit.least_of(chance, len(found)), request, shared
