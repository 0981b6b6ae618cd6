"""The reference model, and how much rounding explains: its own logits in two precisions."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from abreast.checks.distribution import Floats
from abreast.model.checkpoint import UNKNOWN, find_checkpoint
from abreast.plan.cases import PlannedCase
from abreast.plan.targets import limits_of
from abreast.targets.handle import Pending, Worker
from abreast.targets.launcher import Launcher

_NUMBERS_AT_ONCE = 2**25
_DOING = "scoring outputs"

Scored = tuple[Sequence[int], int]  # tokens, and how many at their end are to be predicted


class Reference:
    """The model that outputs are scored by. Its worker starts when it is first asked."""

    def __init__(
        self, case: PlannedCase, launcher: Launcher, make_room: Callable[[], None]
    ) -> None:
        """`make_room` is called before anything is scored."""
        self.checkpoint = case.checkpoint
        self.name = "plain PyTorch" if case.settings.kind == "image" else "transformers"
        self._case, self._launcher, self._make_room = case, launcher, make_room
        self._worker: Worker | None = None
        self._preparing: Pending | None = None

    def start_early(self) -> None:
        """Starts its worker, which imports its libraries while something else starts."""
        if self._worker is None:
            self._worker = self._launcher.helper(
                "reference", limits_of(self._case.settings.measure)
            )
            folder = str(self.checkpoint.folder)
            self._preparing = self._worker.ask_ahead("prepare_to_score", _DOING, folder=folder)

    def logits(
        self, texts: Sequence[Scored], device: str, dtype: str
    ) -> Iterator[NDArray[np.float32]]:
        """Yields, for each text in turn, an array of [predicted tokens, vocabulary]."""
        part: list[Scored] = []
        for place, text in enumerate(texts, 1):
            part.append(text)
            rows = sum(count for _, count in part)
            if place == len(texts) or rows * self.checkpoint.vocab_size > _NUMBERS_AT_ONCE:
                yield from self._score(part, device, dtype)
                part = []

    def close(self) -> None:
        """Ends its worker."""
        self._launcher.stop([self._worker] if self._worker else [])
        self._worker = self._preparing = None

    def _score(self, texts: list[Scored], device: str, dtype: str) -> list[NDArray[np.float32]]:
        self._make_room()
        with tempfile.NamedTemporaryFile(prefix="abreast-") as file:
            terms = {"folder": str(self.checkpoint.folder), "device": device, "dtype": dtype}
            reply = self._started().ask("score", _DOING, texts=texts, path=file.name, **terms)
            rows = np.fromfile(file.name, np.float32).reshape(-1, reply["vocabulary"])
        return np.split(rows, np.cumsum([count for _, count in texts[:-1]], dtype=int))

    def _started(self) -> Worker:
        self.start_early()
        if preparing := self._preparing:
            self._preparing = None
            if self.checkpoint.revision == self.checkpoint.folder.name != UNKNOWN:  # from the hub
                find_checkpoint(self.checkpoint.name, Path(), True, self.checkpoint.revision)
            preparing()
        assert self._worker
        return self._worker


_LIKELY = 24  # tokens at each position; errors among absurd ones are larger, and decide nothing
_FLIP_FACTOR = 10  # over the distance between the two distributions
_TEXTS_AT_ONCE = 32


class Rounding(NamedTuple):
    tolerance: float  # of a log-probability, and of the gap between two
    flip_rate: float  # the most that rounding turns a seeded draw, at temperature 1


def higher(dtype: str) -> str:
    """Returns the precision that judges an engine of this one."""
    return "float32" if dtype.endswith("16") else "float64"


def usual_rounding(dtype: str) -> Rounding:
    """Returns a stand-in for a measurement: about twice what SmolLM2-135M gives."""
    usual = {"bfloat16": Rounding(2.0, 0.4), "float16": Rounding(0.25, 0.05)}
    return usual.get(dtype, Rounding(1e-3, 1e-4))


def measure_rounding(
    reference: Reference, sample: Sequence[Scored], device: str, dtype: str
) -> Rounding:
    """Returns how far the reference moves on a sample when it runs in this precision."""
    found = zip(*_errors(reference, sample, device, dtype), strict=True)
    errors, distances = map(np.concatenate, found)
    tolerance = _factor(dtype) * float(np.percentile(errors, 95))
    return Rounding(tolerance, _FLIP_FACTOR * float(distances.mean()))


def tolerances(
    reference: Reference, texts: Sequence[Scored], device: str, dtype: str
) -> list[float]:
    """Returns the tolerance that each text measures for itself."""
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
