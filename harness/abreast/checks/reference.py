"""The model that outputs are scored by: a plain forward pass, or else the baseline engine."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from abreast.checks.scorer import Scorer
from abreast.model.checkpoint import fetch_weights
from abreast.plan.scenarios import Scenario
from abreast.plan.targets import limits_of
from abreast.stats.logprobs import Listed
from abreast.targets.handle import Pending, Worker
from abreast.targets.launcher import Launcher
from abreast.worker.kinds import Payload
from abreast.worker.scored import Scored

_NUMBERS_AT_ONCE = 2**25
_DOING = "scoring outputs"

Rows = NDArray[np.float32]  # [predicted tokens, vocabulary]
UNLISTED = -1e4  # in a row that has only the likeliest tokens


class Reference(Protocol):
    """It is loaded when it is first asked."""

    name: str
    is_engine: bool  # if so, a row has only the likeliest tokens and the text's own

    def precision(self, dtype: str) -> str:
        """Returns that in which it judges an engine of this one."""

    def logits(self, texts: Sequence[Scored], device: str, dtype: str) -> Iterator[Rows]:
        """Yields those of each text in turn."""

    def close(self) -> None:
        """Unloads it."""


def as_rows(lists: Sequence[Listed], vocabulary: int) -> Rows:
    """Returns an engine's lists as rows of log-probabilities."""
    rows = np.full((len(lists), vocabulary), UNLISTED, np.float32)
    for row, each in zip(rows, lists, strict=True):
        row[list(each)] = list(each.values())
    return rows


class BaselineEngine:
    """The baseline's prompt log-probabilities, in whatever precision it has."""

    name, is_engine = "the baseline", True

    def __init__(self, scorer: Scorer, vocabulary: int, make_room: Callable[[], None]) -> None:
        """Starts it. `make_room` is called before that, and before anything is scored."""
        self._scorer, self._vocabulary, self._make_room = scorer, vocabulary, make_room
        make_room()
        self.dtype = str(scorer.load(0).settings.get("dtype"))

    def precision(self, dtype: str) -> str:
        return self.dtype

    def logits(self, texts: Sequence[Scored], device: str, dtype: str) -> Iterator[Rows]:
        if texts:
            self._make_room()
            scored = self._scorer.score([text.tokens for text in texts])
            for lists, text in zip(scored, texts, strict=True):
                yield as_rows(lists[-text.predicted :], self._vocabulary)

    def close(self) -> None:
        self._scorer.close()


class ScoringProcess:
    """The one worker that holds a plain model, and loads whichever it is asked about."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._worker: Worker | None = None
        self._preparing: Pending | None = None

    def start_early(self, case: Scenario) -> None:
        """Starts it, so that it imports its libraries while something else starts."""
        if self._worker is None:
            self._worker = self._launcher.helper("reference", limits_of(case.settings.measure))
            folder = str(case.checkpoint.folder)
            self._preparing = self._worker.ask_ahead("prepare_to_score", _DOING, folder=folder)

    def started(self, case: Scenario) -> Worker:
        """Returns its worker, ready for this case's model."""
        self.start_early(case)
        fetch_weights(case.checkpoint)
        if preparing := self._preparing:
            self._preparing = None
            preparing()
        assert self._worker
        return self._worker

    def close(self) -> None:
        """Ends it. It starts again when it is next needed."""
        self._launcher.stop([self._worker] if self._worker else [])
        self._worker = self._preparing = None


class PlainModel:
    """The checkpoint under transformers, in a wider type than the engine's."""

    is_engine = False

    def __init__(
        self, case: Scenario, process: ScoringProcess, make_room: Callable[[], None], trusted: bool
    ) -> None:
        """`make_room` is called before anything is scored. A `trusted` model may bring code."""
        self._trusted = trusted
        self.checkpoint = case.checkpoint
        self.name = case.kind.reference
        self._case, self._process, self._make_room = case, process, make_room
        self._answers: dict[object, dict[Payload, Any]] = {}

    def precision(self, dtype: str) -> str:
        return "float32" if dtype.endswith("16") else "float64"

    def logits(self, texts: Sequence[Scored], device: str, dtype: str) -> Iterator[Rows]:
        part: list[Scored] = []
        for place, text in enumerate(texts, 1):
            part.append(text)
            rows = sum(each.predicted for each in part)
            if place == len(texts) or rows * self.checkpoint.vocab_size > _NUMBERS_AT_ONCE:
                yield from self._score(part, device, dtype)
                part = []

    def answers(
        self, asked: Sequence[Payload], setup: dict[str, Any], device: str, dtype: str
    ) -> list[Any]:
        """Returns what its kind's reference makes of each payload. Each is worked out once."""
        known = self._answers.setdefault((device, dtype, str(setup)), {})
        if new := [each for each in dict.fromkeys(asked) if each not in known]:
            reply = self._ask("answer", device, dtype, asked=list(map(asdict, new)), **setup)
            known.update(zip(new, reply["answers"], strict=True))
        return [known[each] for each in asked]

    def close(self) -> None:
        self._process.close()

    def _score(self, texts: list[Scored], device: str, dtype: str) -> list[Rows]:
        with tempfile.NamedTemporaryFile(prefix="abreast-") as file:
            terms = {"loras": self.checkpoint.loras, "texts": texts, "path": file.name}
            reply = self._ask("score", device, dtype, **terms)
            rows = np.fromfile(file.name, np.float32).reshape(-1, reply["vocabulary"])
        return np.split(rows, np.cumsum([text.predicted for text in texts[:-1]], dtype=int))

    def _ask(self, command: str, device: str, dtype: str, **terms: Any) -> dict[str, Any]:
        self._make_room()
        terms |= {"folder": str(self.checkpoint.folder), "trusted": self._trusted, "dtype": dtype}
        device = self._case.settings.checks.reference_device or device
        return self._process.started(self._case).ask(command, _DOING, device=device, **terms)
