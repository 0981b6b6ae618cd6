"""What a reference says of each token of an output, and how much of a difference is rounding."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from abreast.checks.distribution import Floats, cutoffs, scores
from abreast.engine.proposers.ngram import NgramIndex
from abreast.measure.probes import Answer, Probe
from abreast.measure.reference import Reference, Scored
from abreast.model.vocabulary import Vocabulary
from abreast.stats.fit import Stretch

OWN_TOP = 20  # log-probabilities to ask of an engine that is its own reference
# Another implementation in the same precision rounds elsewhere, and a check meets more positions
# than were measured. docs/checks.md gives how much of these allowances right engines use.
_TOLERANCE_FACTOR, _FLIP_FACTOR = 4, 10
_TOP = 24


class Rounding(NamedTuple):
    tolerance: float  # of a log-probability, and of the gap between two
    flip_rate: float  # the most that rounding turns a seeded draw, at temperature 1


# Without a reference: what SmolLM2-135M measures.
_USUAL = {"float32": Rounding(1e-3, 5e-5), "float16": Rounding(0.5, 0.03)}
_USUAL_BFLOAT16 = Rounding(4.0, 0.25)


class Place(NamedTuple):
    """Where a sampled token lies among those that were surely allowed, in three orders."""

    by_rank: Stretch
    by_id: Stretch
    by_guess: Stretch | None  # with the token that prompt lookup would draft in front


@dataclass(frozen=True)
class Reading:
    logprob: float
    top: dict[int, float]
    best: int  # after the penalties
    best_logprob: float
    shortfall: float  # below the least score that the settings let through
    allowed: bool
    log_chance: float = 0.0  # of drawing it, filters aside
    place: Place | None = None


def higher(dtype: str) -> str:
    return "float64" if dtype in ("float32", "float64") else "float32"


def measure_rounding(
    reference: Reference, sample: Sequence[Scored], device: str, dtype: str
) -> Rounding:
    """From the reference model in the engine's precision against itself in a higher one."""
    dtype = "float32" if dtype == "float64" else dtype  # samplers work in float32
    rough = list(reference.logits(sample, device, dtype))
    errors, distances = [], []
    for low, high in zip(rough, reference.logits(sample, device, higher(dtype)), strict=True):
        ours, exact = (log_softmax(each.astype(float), axis=1) for each in (low, high))
        errors.append(np.abs(ours - exact).max())
        distances += list(np.abs(np.exp(ours) - np.exp(exact)).sum(axis=1) / 2)
    return Rounding(
        _TOLERANCE_FACTOR * float(max(errors)), _FLIP_FACTOR * float(np.mean(distances))
    )


class Judge:
    """With no reference, it reads the engine's own log-probabilities where they say enough."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        reference: Reference | None,
        device: str,
        dtype: str,
        rounding: Rounding | None = None,
    ) -> None:
        self.vocabulary, self.reference, self.dtype = vocabulary, reference, dtype
        self.rounding = rounding or _USUAL.get(dtype, _USUAL_BFLOAT16)
        self.largest_error = 0.0  # among the log-probabilities that passed
        self._device = device
        self._known: dict[object, list[Reading]] = {}

    def read(self, pairs: Iterable[tuple[Probe, Answer]]) -> list[list[Reading]]:
        """For each answer, a reading of each token, or none if it cannot be judged."""
        keyed = [((p.but(seed=0), tuple(a.token_ids)), p, a) for p, a in pairs]
        new = {key: (p, a) for key, p, a in keyed if key not in self._known and self._can(p, a)}
        todo = sorted(new.items(), key=lambda item: len(item[1][0].prompt))
        for (key, pair), logits in zip(todo, self._logits([p for _, p in todo]), strict=True):
            self._known[key] = list(self._readings(pair[0], pair[1].token_ids, logits))
        return [self._known.get(key, []) for key, _, _ in keyed]

    def _can(self, probe: Probe, answer: Answer) -> bool:
        ids = answer.token_ids
        if not ids or min(ids) < 0 or max(ids) >= self.vocabulary.size:
            return False
        if self.reference:
            return True
        # The repetition penalty works on logits, which log-probabilities do not give away.
        plain = not (probe.presence_penalty or probe.frequency_penalty or probe.min_tokens)
        known = not probe.temperature or (0 < probe.top_k <= OWN_TOP // 2 and plain)
        complete = len(answer.top_logprobs or ()) == len(ids) == len(answer.logprobs or ())
        return complete and known and probe.repetition_penalty == 1 and not probe.beam_width

    def _logits(self, pairs: list[tuple[Probe, Answer]]) -> Iterator[Floats]:
        if self.reference:
            texts = [((*p.prompt, *a.token_ids), len(a.token_ids)) for p, a in pairs]
            for logits in self.reference.logits(texts, self._device, higher(self.dtype)):
                yield logits.astype(float)
            return
        for _, answer in pairs:
            own = np.full((len(answer.token_ids), self.vocabulary.size), -1e4)
            given = (answer.token_ids, answer.logprobs or (), answer.top_logprobs or ())
            for row, token, logprob, top in zip(own, *given, strict=True):
                for other, value in (*top, (token, logprob)):
                    row[other] = value if value is not None and math.isfinite(value) else -1e4
            yield own

    def _readings(self, probe: Probe, output: list[int], logits: Floats) -> Iterator[Reading]:
        penalty = probe.repetition_penalty
        slack = self.rounding.tolerance * max(1, penalty, 1 / penalty)
        index = NgramIndex(1, 3)
        index.extend(probe.prompt)
        for position, token in enumerate(output):
            row = logits[position]
            own = scores(row, probe, output[:position], self.vocabulary.eos_ids)
            best = int(own.argmax())
            logprobs = row - (row.max() + math.log(np.exp(row - row.max()).sum()))
            top = {}
            if probe.logprobs:
                ids = np.argpartition(-row, min(_TOP, len(row) - 1))[:_TOP]
                top = dict(zip(ids.tolist(), logprobs[ids].tolist(), strict=True))
            facts = (float(logprobs[token]), top, best, float(logprobs[best]))
            if probe.temperature:
                scaled = (own - own[best]) / probe.temperature
                guess = index.lookup(1)
                yield Reading(
                    *facts, *_drawn(scaled, probe, slack / probe.temperature, token, guess)
                )
                index.extend([token])
            else:
                # A beam's token is among the likeliest, stop tokens and spares included.
                rank = min(len(own), 2 * probe.beam_width or 1)
                shortfall = float(np.partition(own, -rank)[-rank] - own[token])
                yield Reading(*facts, shortfall, shortfall <= slack)


def _drawn(
    scaled: Floats, probe: Probe, slack: float, token: int, guess: list[int]
) -> tuple[float, bool, float, Place | None]:
    sure, maybe = cutoffs(scaled, probe, slack)
    weights = np.exp(scaled)
    log_chance = float(scaled[token]) - math.log(weights.sum())
    allowed = bool(scaled[token] >= maybe and np.isfinite(scaled[token]))
    # Given that it is one of the sure tokens, its chance does not depend on the doubtful ones.
    weights[scaled < sure] = 0
    place = None
    if weights[token]:
        weights /= weights.sum()
        own = float(weights[token])
        ahead = weights @ (scaled > scaled[token]) + weights[:token] @ (
            scaled[:token] == scaled[token]
        )
        by_guess = None
        if guess and 0.02 < (chance := float(weights[guess[0]])) < 0.98:
            by_guess = (0.0, chance) if token == guess[0] else (chance, 1 - chance)
        place = Place((float(ahead), own), (float(weights[:token].sum()), own), by_guess)
    return maybe + slack - float(scaled[token]), allowed, log_chance, place
