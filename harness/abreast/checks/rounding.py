"""How much rounding explains: the reference's own logits in two precisions."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from abreast.checks.distribution import Floats
from abreast.checks.reference import Reference
from abreast.checks.scorer import Scorer, output_lists
from abreast.results.findings import Probe
from abreast.stats.logprobs import LIKELIEST, error
from abreast.worker.scored import Scored

_LIKELY = 24  # tokens at each position; errors among absurd ones are larger, and decide nothing
_FLIP_FACTOR = 10  # over the distance between the two distributions
_TEXTS_AT_ONCE = 32


class Rounding(NamedTuple):
    tolerance: float  # of a log-probability, and of the gap between two
    flip_rate: float  # the most that rounding turns a seeded draw, at temperature 1
    mean_error: float  # over the likeliest tokens


def low(dtype: str) -> str:
    """Returns the precision whose rounding an engine of this one is allowed."""
    return "float32" if dtype == "float64" else dtype  # samplers work in float32


def usual_rounding(dtype: str) -> Rounding:
    """Returns a stand-in for a measurement: about twice what SmolLM2-135M gives."""
    usual = {"bfloat16": Rounding(2.0, 0.4, 0.12), "float16": Rounding(0.25, 0.05, 0.015)}
    return usual.get(dtype, Rounding(1e-3, 1e-4, 2e-5))


def measure_rounding(
    reference: Reference, sample: Sequence[Scored], device: str, dtype: str
) -> Rounding:
    """Returns how far the reference moves on a sample when it runs in this precision."""
    found = zip(*_errors(reference, sample, device, dtype), strict=True)
    errors, distances, means = map(np.concatenate, found)
    tolerance = room_for(dtype) * float(np.percentile(errors, 95))
    return Rounding(tolerance, _FLIP_FACTOR * float(distances.mean()), float(means.mean()))


def engine_rounding(scorer: Scorer, probes: Sequence[Probe], dtype: str) -> Rounding:
    """Returns how far an engine's prefill is from its decode, or the usual rounding if more.

    The two may share their kernels, and then show none of what another engine would.
    """
    answers = scorer.generate(probes)
    texts = [
        (*probe.prompt, *answer.token_ids) for probe, answer in zip(probes, answers, strict=True)
    ]
    errors = [
        error(decoded, prefilled)
        for probe, answer, lists in zip(probes, answers, scorer.score(texts), strict=True)
        for decoded, prefilled in zip(
            output_lists(answer), lists[len(probe.prompt) - 1 :], strict=False
        )
    ]
    usual = usual_rounding(dtype)
    scale = max(1, fmean(errors or [0]) / usual.mean_error)
    return Rounding(*(scale * each for each in usual))


def tolerances(
    reference: Reference, texts: Sequence[Scored], device: str, dtype: str
) -> list[float]:
    """Returns the tolerance that each text measures for itself."""
    found = _errors(reference, texts, device, dtype)
    return [room_for(dtype) * float(errors.max()) for errors, _, _ in found]


def room_for(dtype: str) -> int:
    """Returns how many times the reference's own rounding an engine is allowed.

    Another implementation rounds elsewhere. In float32, room for that hides no fault.
    """
    return 3 if dtype.endswith("16") else 16


def _errors(
    reference: Reference, texts: Sequence[Scored], device: str, dtype: str
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """By position: the largest error among the likely tokens and the text's, the distance
    between the distributions, and the mean error of the likeliest tokens.
    """
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        part = texts[start : start + _TEXTS_AT_ONCE]
        rough = list(reference.logits(part, device, low(dtype)))
        fine = reference.logits(part, device, reference.precision(dtype))
        for (tokens, count, *_), *logits in zip(part, rough, fine, strict=True):
            ours, exact = (log_softmax(each.astype(float), axis=1) for each in logits)
            likely = np.argpartition(-exact, min(_LIKELY, exact.shape[1] - 1))[:, :_LIKELY]
            columns = np.column_stack([likely, tokens[-count:]])
            errors = np.take_along_axis(np.abs(ours - exact), columns, 1)
            order = np.argsort(-np.take_along_axis(exact, likely, 1))[:, :LIKELIEST]
            distances = np.abs(np.exp(ours) - np.exp(exact)).sum(axis=1) / 2
            yield errors.max(axis=1), distances, np.take_along_axis(errors, order, 1).mean(axis=1)
