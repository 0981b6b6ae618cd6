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
    """How well sampled tokens follow their distributions."""

    tokens: int
    # For each set of settings, worst first: its p-value among all tests, a request, the symptom.
    groups: list[tuple[float, int, str]]

    @property
    def p_value(self) -> float:
        """That of all the tests together."""
        return self.groups[0][0]

    def violations(self, looks: int = 1) -> list[Violation]:
        """Returns one for each set of settings that does not fit, allowing for so many looks."""
        found = ((fit.least_of(p, looks), request, symptom) for p, request, symptom in self.groups)
        return [
            Violation(
                "distribution",
                f"{symptom} (p = {p_value:.2g}, from {self.tokens:,} tokens in all)",
                request=request,
                size=-math.log(max(p_value, 1e-300)),
            )
            for p_value, request, symptom in found
            if p_value < fit.ALPHA
        ]


def goodness_of_fit(judge: Judge, probes: Sequence[Probe], answers: Answers) -> Fit | None:
    """Tests the sampled tokens against their distributions. None if none can be judged."""
    pairs = [(probe, answer) for probe, answer in paired(probes, answers) if probe.temperature]
    places: dict[Probe, list[Place]] = defaultdict(list)
    for (probe, _), readings in zip(pairs, judge.read(pairs), strict=True):
        places[probe.settings()] += [reading.place for reading in readings if reading.place]
    generator = np.random.default_rng([probe.seed for probe in probes])
    tests = {kind: _tests(group, generator) for kind, group in places.items() if group}
    kinds, count = [probe.settings() for probe in probes], sum(map(len, tests.values()))
    worst = {kind: min(each.items(), key=lambda test: test[1]) for kind, each in tests.items()}
    groups = [
        (fit.least_of(p, count), kinds.index(kind), words) for kind, (words, p) in worst.items()
    ]
    return Fit(sum(map(len, places.values())), sorted(groups)) if groups else None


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
