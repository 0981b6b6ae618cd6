"""What a reference says of each token of an output, and how much of a difference is rounding."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from abreast.checks.distribution import KNOWN_SETTINGS, Floats, bad_tokens, cutoffs, scores
from abreast.checks.reference import UNLISTED, Reference, Rows, as_rows
from abreast.checks.rounding import Rounding, low, tolerances, usual_rounding
from abreast.checks.scorer import output_lists
from abreast.engine.proposers.ngram import NgramIndex
from abreast.model.tokenizer import Vocabulary
from abreast.results.findings import Answer, JudgeRecord, Probe
from abreast.stats.fit import Stretch
from abreast.stats.logprobs import error
from abreast.worker.engine import EXTRAS, STEERING
from abreast.worker.scored import Scored

OWN_TOP = 20  # log-probabilities to ask of an engine that is its own reference
_TOP = 24


class Place(NamedTuple):
    """Where a sampled token lies among those that were surely allowed, in three orders."""

    by_rank: Stretch
    by_id: Stretch
    by_guess: Stretch | None  # with the token that prompt lookup would draft in front


@dataclass(frozen=True)
class Reading:
    """What the judge makes of one token."""

    tolerance: float
    logprob: float
    top: dict[int, float]
    best: int  # after the penalties
    best_logprob: float
    shortfall: float  # below the least score that the settings let through
    allowed: bool
    log_chance: float = 0.0  # of drawing it, filters aside
    place: Place | None = None


class Judge:
    """With no reference, it reads the engine's own log-probabilities where they say enough."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        reference: Reference | None,
        device: str,
        dtype: str,
        rounding: Rounding | None = None,
        failure: str | None = None,
    ) -> None:
        """`failure` says why there is no reference, though one was wanted."""
        self.vocabulary, self.reference, self.dtype = vocabulary, reference, dtype
        self.rounding = rounding or usual_rounding(dtype)
        self.largest_error = 0.0  # among the log-probabilities that passed
        self.device, self.failure = device, failure
        self.measure = "a log-probability"  # that its tolerance is of
        self.replaces: str | None = None  # why the reference is not transformers
        # Of an engine that was asked to quantise: what it was asked, and the judge of its quality.
        self.quantisation: str | None = None
        self.unquantised: Judge | None = None
        self._known: dict[object, list[Reading]] = {}
        self._own_tolerance: dict[object, float] = {}

    def record(self) -> JudgeRecord:
        """Returns how it has judged so far."""
        of_quality = self.unquantised or self
        return JudgeRecord(
            dtype=self.dtype,
            reference_dtype=self.reference.precision(self.dtype) if self.reference else None,
            reference=self.reference.name if self.reference else "transformers",
            tolerance=self.rounding.tolerance,
            measure=self.measure,
            largest_error=self.largest_error,
            failure=of_quality.failure,
            replaces=of_quality.replaces,
            quantisation=self.quantisation,
        )

    def read(self, pairs: Iterable[tuple[Probe, Answer]]) -> list[list[Reading]]:
        """Returns for each answer a reading of each token, or none if it cannot be judged.

        The first look is in float32. For an engine in that type, it is twice as fast as float64,
        and its own error is a small part of the tolerance.
        """
        keyed = [(_key(*pair), pair) for pair in pairs]
        new = {key: pair for key, pair in keyed if key not in self._known and self._can(*pair)}
        self._read(sorted(new.values(), key=lambda pair: len(pair[0].prompt)), "float32")
        return [self._known.get(key, []) for key, _ in keyed]

    def look_again(self, suspects: Iterable[tuple[Probe, Answer]]) -> None:
        """Reads them in full precision, with the rounding of these very tokens.

        Some texts magnify rounding many times over.
        """
        new = {_key(*pair): pair for pair in suspects if _key(*pair) not in self._own_tolerance}
        if (model := self._model) and new:
            texts = [_text(*pair) for pair in new.values()]
            measured = tolerances(model, texts, self.device, self.dtype)
            self._own_tolerance |= zip(new, measured, strict=True)
            precision = model.precision(self.dtype)
            raised = {key for key in new if self._own_tolerance[key] > self.rounding.tolerance}
            stale = [pair for key, pair in new.items() if key in raised or precision != "float32"]
            self._read(stale, precision)

    def floors(self, pairs: Sequence[tuple[Probe, Answer]]) -> list[list[float]]:
        """Returns the mean error that rounding alone gives at each token of these answers."""
        if not (model := self._model):
            return [[self.rounding.mean_error] * len(read) for read in self.read(pairs)]
        if (precision := model.precision(self.dtype)) != "float32":
            self._read(pairs, precision)
        readings, floors = self.read(pairs), []
        rough = model.logits([_text(*pair) for pair in pairs], self.device, low(self.dtype))
        for read, logits in zip(readings, rough, strict=True):
            rows = zip(read, log_softmax(logits.astype(float), axis=1), strict=True)
            floors.append([error(each.top, {t: row[t] for t in each.top}) for each, row in rows])
        return floors

    @property
    def has_model(self) -> bool:
        """Whether its reference is a plain model, which can be given adapters and images."""
        return self._model is not None

    @property
    def _model(self) -> Reference | None:
        """The reference, if it gives whole rows, in any precision."""
        return None if self.reference and self.reference.is_engine else self.reference

    def _read(self, pairs: Sequence[tuple[Probe, Answer]], precision: str) -> None:
        rows: Iterable[Rows] = (as_rows(output_lists(a), self.vocabulary.size) for _, a in pairs)
        if self.reference:
            rows = self.reference.logits([_text(*pair) for pair in pairs], self.device, precision)
        for (probe, answer), logits in zip(pairs, rows, strict=True):
            key = _key(probe, answer)
            tolerance = max(self.rounding.tolerance, self._own_tolerance.get(key, 0))
            read = self._readings(probe, answer.token_ids, logits.astype(float), tolerance)
            self._known[key] = list(read)

    def _can(self, probe: Probe, answer: Answer) -> bool:
        ids = answer.token_ids
        if not ids or min(ids) < 0 or max(ids) >= self.vocabulary.size:
            return False
        if probe.needs() - KNOWN_SETTINGS - {*EXTRAS}:
            return False
        if self._model:
            return True
        if self.reference and probe.needs() & {*EXTRAS}:  # a baseline is given the tokens alone
            return False
        if probe.needs() & STEERING:  # the token may lie beyond any list of the likeliest
            return False
        # The repetition penalty works on logits, which log-probabilities do not give away.
        plain = not (probe.presence_penalty or probe.frequency_penalty or probe.min_tokens)
        known = not probe.temperature or (0 < probe.top_k <= OWN_TOP // 2 and plain)
        complete = len(answer.top_logprobs or ()) == len(ids) == len(answer.logprobs or ())
        complete |= bool(self.reference)
        return complete and known and probe.repetition_penalty == 1 and not probe.beam_width

    def _readings(
        self, probe: Probe, output: list[int], logits: Floats, tolerance: float
    ) -> Iterator[Reading]:
        penalty = probe.repetition_penalty
        slack = tolerance * max(1, penalty, 1 / penalty)
        index = NgramIndex(1, 3)
        index.extend(probe.prompt)
        tokenizer, eos_ids = self.vocabulary.tokenizer, self.vocabulary.eos_ids
        bad_runs = [run for word in probe.bad_words for run in bad_tokens(word, tokenizer)]
        for position, token in enumerate(output):
            row = logits[position]
            penalized = scores(row, probe, output[:position], eos_ids, bad_runs)
            best = int(penalized.argmax())
            # A partial row holds log-probabilities already, and too few to be normalised.
            logprobs = log_softmax(row) if self._model else row
            top = {}
            if probe.logprobs:
                ids = np.argpartition(-row, min(_TOP, len(row) - 1))[:_TOP]
                top = {int(i): float(logprobs[i]) for i in ids if logprobs[i] > UNLISTED}
            facts = (tolerance, float(logprobs[token]), top, best, float(logprobs[best]))
            if probe.temperature:
                scaled = (penalized - penalized[best]) / probe.temperature
                guess = index.lookup(1)
                drawn = _drawn(scaled, probe, slack / probe.temperature, token, guess)
                yield Reading(*facts, *drawn)
                index.extend([token])
            else:
                # A beam's token is among the likeliest, stop tokens and spares included.
                rank = min(len(penalized), 2 * probe.beam_width or 1)
                shortfall = float(np.partition(penalized, -rank)[-rank] - penalized[token])
                yield Reading(*facts, shortfall, shortfall <= slack)


def _key(probe: Probe, answer: Answer) -> object:
    return probe.but(seed=0), tuple(answer.token_ids)


def _text(probe: Probe, answer: Answer) -> Scored:
    tokens = (*probe.prompt, *answer.token_ids)
    return Scored(tokens, len(answer.token_ids), probe.lora, probe.image_chat)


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
        weight = float(weights[token])
        ties = weights[:token][scaled[:token] == scaled[token]]
        ahead = weights[scaled > scaled[token]].sum() + ties.sum()
        by_guess = None
        if guess and 0.02 < (chance := float(weights[guess[0]])) < 0.98:
            by_guess = (0.0, chance) if token == guess[0] else (chance, 1 - chance)
        place = Place((float(ahead), weight), (float(weights[:token].sum()), weight), by_guess)
    return maybe + slack - float(scaled[token]), allowed, log_chance, place
