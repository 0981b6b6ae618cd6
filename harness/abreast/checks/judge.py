"""What a reference says of each token of an output, and how much of a difference is rounding."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from abreast.checks.distribution import KNOWN_SETTINGS, Floats, cutoffs, scores
from abreast.checks.prompts import Prompts
from abreast.checks.reference import (
    Reference,
    Rounding,
    Scored,
    higher,
    measure_rounding,
    tolerances,
    usual_rounding,
)
from abreast.engine.proposers.ngram import NgramIndex
from abreast.errors import BadInput, MeasurementFailed
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Vocabulary
from abreast.plan.cases import PlannedCase
from abreast.results.findings import Answer, JudgeRecord, Probe
from abreast.results.records import Launch
from abreast.stats.fit import Stretch
from abreast.targets.launcher import Launcher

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
        self._device, self.failure = device, failure
        self._known: dict[object, list[Reading]] = {}
        self._own_tolerance: dict[object, float] = {}

    def record(self) -> JudgeRecord:
        """Returns how it has judged so far."""
        return JudgeRecord(
            dtype=self.dtype,
            reference_dtype=higher(self.dtype) if self.reference else None,
            reference=self.reference.name if self.reference else "transformers",
            tolerance=self.rounding.tolerance,
            largest_error=self.largest_error,
            failure=self.failure,
        )

    def read(self, pairs: Iterable[tuple[Probe, Answer]]) -> list[list[Reading]]:
        """Returns for each answer a reading of each token, or none if it cannot be judged."""
        keyed = [(_key(p, a), p, a) for p, a in pairs]
        new = {key: (p, a) for key, p, a in keyed if key not in self._known and self._can(p, a)}
        todo = sorted(new.items(), key=lambda item: len(item[1][0].prompt))
        for (key, pair), logits in zip(todo, self._logits([p for _, p in todo]), strict=True):
            tolerance = max(self.rounding.tolerance, self._own_tolerance.get(key, 0))
            self._known[key] = list(self._readings(pair[0], pair[1].token_ids, logits, tolerance))
        return [self._known.get(key, []) for key, _, _ in keyed]

    def look_again(self, suspects: Iterable[tuple[Probe, Answer]]) -> None:
        """Measures rounding on these very tokens: some texts magnify it many times over."""
        new = {_key(*pair): pair for pair in suspects if _key(*pair) not in self._own_tolerance}
        if self.reference and new:
            texts = [_text(*pair) for pair in new.values()]
            measured = tolerances(self.reference, texts, self._device, self.dtype)
            for key, tolerance in zip(new, measured, strict=True):
                self._own_tolerance[key] = tolerance
                if tolerance > self.rounding.tolerance:
                    self._known.pop(key, None)

    def _can(self, probe: Probe, answer: Answer) -> bool:
        ids = answer.token_ids
        if not ids or min(ids) < 0 or max(ids) >= self.vocabulary.size:
            return False
        if probe.needs() - KNOWN_SETTINGS:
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
            texts = [_text(*pair) for pair in pairs]
            for logits in self.reference.logits(texts, self._device, higher(self.dtype)):
                yield logits.astype(float)
            return
        for _, answer in pairs:
            rows = np.full((len(answer.token_ids), self.vocabulary.size), -1e4)
            given = (answer.token_ids, answer.logprobs or (), answer.top_logprobs or ())
            for row, token, logprob, top in zip(rows, *given, strict=True):
                for other, value in (*top, (token, logprob)):
                    row[other] = value if value is not None and math.isfinite(value) else -1e4
            yield rows

    def _readings(
        self, probe: Probe, output: list[int], logits: Floats, tolerance: float
    ) -> Iterator[Reading]:
        penalty = probe.repetition_penalty
        slack = tolerance * max(1, penalty, 1 / penalty)
        index = NgramIndex(1, 3)
        index.extend(probe.prompt)
        for position, token in enumerate(output):
            row = logits[position]
            penalized = scores(row, probe, output[:position], self.vocabulary.eos_ids)
            best = int(penalized.argmax())
            logprobs = row - (row.max() + math.log(np.exp(row - row.max()).sum()))
            top = {}
            if probe.logprobs:
                ids = np.argpartition(-row, min(_TOP, len(row) - 1))[:_TOP]
                top = dict(zip(ids.tolist(), logprobs[ids].tolist(), strict=True))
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
    return (*probe.prompt, *answer.token_ids), len(answer.token_ids)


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


_DTYPES = ("float64", "float32", "float16", "bfloat16")
_vocabulary = cache(Vocabulary)


class Judges:
    """One judge for each model and precision, with its tolerance measured once."""

    def __init__(self, launcher: Launcher, scores: bool = True) -> None:
        """Without `scores`, no reference is started until something asks it."""
        self.launcher, self._scores = launcher, scores
        self._references: dict[Checkpoint, Reference] = {}
        self.made: dict[object, Judge] = {}
        self.make_room: Callable[[], None] = lambda: None  # before a reference scores anything

    def of(self, case: PlannedCase, launch: Launch) -> Judge:
        """Returns the judge of this launch's outputs. It may have no reference."""
        device = launch.device if launch.device.startswith("cuda") else "cpu"
        dtype = launch.settings.get("dtype")
        if dtype not in _DTYPES:
            dtype = "float32" if launch.device == "cpu" else "bfloat16"
        key = (case.checkpoint, device, dtype)
        if key not in self.made:
            self.made[key] = self._judge(case, device, dtype)
        return self.made[key]

    def expect(self, case: PlannedCase) -> None:
        """Starts the case's reference, if it is to have one, beside whatever starts next."""
        wanted = self._scores and case.settings.checks.reference
        if wanted and case.checkpoint not in self._references:
            self._reference(case).start_early()

    def leave_the_device(self) -> None:
        """Unloads every reference. Each loads again when it is next needed."""
        for reference in self._references.values():
            reference.close()

    def records(self) -> list[JudgeRecord]:
        """Returns one for each judge that was made."""
        return [judge.record() for judge in self.made.values()]

    def _reference(self, case: PlannedCase) -> Reference:
        fresh = Reference(case, self.launcher, lambda: self.make_room())
        return self._references.setdefault(case.checkpoint, fresh)

    def _judge(self, case: PlannedCase, device: str, dtype: str) -> Judge:
        vocabulary = _vocabulary(case.checkpoint)
        if not case.settings.checks.reference:
            return Judge(vocabulary, None, device, dtype)
        reference = self._reference(case)
        if not self._scores:
            return Judge(vocabulary, reference, device, dtype)
        try:
            rounding = measure_rounding(reference, _sample(case, vocabulary), device, dtype)
        except (BadInput, MeasurementFailed) as error:
            reference.close()
            return Judge(vocabulary, None, device, dtype, failure=str(error))
        return Judge(vocabulary, reference, device, dtype, rounding)


def _sample(case: PlannedCase, vocabulary: Vocabulary) -> list[Scored]:
    """Text, noise and repetition, as outputs are, and the end of the workload's longest prompt."""
    prompts = Prompts(vocabulary, case.settings.workload.seed, "rounding")
    texts = [prompts.text(40) for _ in range(4)]
    texts += [tuple(prompts.text(1)[0] for _ in range(40)) for _ in range(2)]
    texts += [prompts.text(4) * 10, prompts.text(1) * 40]
    longest = max(case.workload.requests, key=lambda request: len(request.prompt))
    texts.append((*longest.prompt, *prompts.text(min(longest.max_tokens, 1024))))
    return [(text, min(len(text) - 1, 39)) for text in texts]
