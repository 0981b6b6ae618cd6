"""How much rounding explains: the reference in the engine's precision, against a higher one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from abreast.checks.distribution import Floats
from abreast.measure.reference import Reference, Scored

_LIKELY = 24  # tokens at each position; errors among absurd ones are larger, and decide nothing
_FLIP_FACTOR = 10  # over the distance between the two distributions
_TEXTS_AT_ONCE = 32


class Rounding(NamedTuple):
    tolerance: float  # of a log-probability, and of the gap between two
    flip_rate: float  # the most that rounding turns a seeded draw, at temperature 1


def higher(dtype: str) -> str:
    return "float32" if dtype.endswith("16") else "float64"


def usual_rounding(dtype: str) -> Rounding:
    """For want of a reference: about twice what SmolLM2-135M measures."""
    usual = {"bfloat16": Rounding(2.0, 0.4), "float16": Rounding(0.25, 0.05)}
    return usual.get(dtype, Rounding(1e-3, 1e-4))


def measure_rounding(
    reference: Reference, sample: Sequence[Scored], device: str, dtype: str
) -> Rounding:
    errors, distances = map(
        np.concatenate, zip(*_errors(reference, sample, device, dtype), strict=True)
    )
    return Rounding(
        _factor(dtype) * float(np.percentile(errors, 95)), _FLIP_FACTOR * float(distances.mean())
    )


def tolerances(
    reference: Reference, texts: Sequence[Scored], device: str, dtype: str
) -> list[float]:
    """Each text's own."""
    found = _errors(reference, texts, device, dtype)
    return [_factor(dtype) * float(errors.max()) for errors, _ in found]


def _factor(dtype: str) -> int:
    """Another implementation rounds elsewhere. In float32, room for that hides no fault."""
    return 3 if dtype.endswith("16") else 16


def _errors(
    reference: Reference, texts: Sequence[Scored], device: str, dtype: str
) -> Iterator[tuple[Floats, Floats]]:
    """By position: the largest error among the likely tokens and the text's, and the distance."""
    low = "float32" if dtype == "float64" else dtype  # samplers work in float32
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        part = texts[start : start + _TEXTS_AT_ONCE]
        rough = list(reference.logits(part, device, low))
        fine = reference.logits(part, device, higher(dtype))
        for (tokens, count), *logits in zip(part, rough, fine, strict=True):
            ours, exact = (log_softmax(each.astype(float), axis=1) for each in logits)
            likely = np.argpartition(-exact, min(_LIKELY, exact.shape[1] - 1))[:, :_LIKELY]
            columns = np.column_stack([likely, tokens[-count:]])
            errors = np.take_along_axis(np.abs(ours - exact), columns, 1).max(axis=1)
            yield errors, np.abs(np.exp(ours) - np.exp(exact)).sum(axis=1) / 2
