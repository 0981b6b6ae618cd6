"""The harness's end of the reference model, which runs in a worker of its own."""

import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from abreast.measure.lineup import limits_for
from abreast.measure.subject import Processes
from abreast.model.checkpoint import UNKNOWN, find_checkpoint
from abreast.plan.cases import PlannedCase
from abreast.targets.handle import Worker
from abreast.targets.syntax import parse_targets

_NUMBERS_AT_ONCE = 2**25

Scored = tuple[Sequence[int], int]  # tokens, and how many at their end are to be predicted


class Reference:
    """Started when it is first asked."""

    def __init__(self, case: PlannedCase, processes: Processes) -> None:
        self.checkpoint = case.checkpoint
        self._case, self._processes = case, processes
        self._worker: Worker | None = None

    def logits(
        self, texts: Sequence[Scored], device: str, dtype: str
    ) -> Iterator[NDArray[np.float32]]:
        """For each text in turn: [predicted tokens, vocabulary]."""
        part: list[Scored] = []
        for place, text in enumerate(texts, 1):
            part.append(text)
            rows = sum(count for _, count in part)
            if place == len(texts) or rows * self.checkpoint.vocab_size > _NUMBERS_AT_ONCE:
                yield from self._score(part, device, dtype)
                part = []

    def pixels(self, grids: list[list[list[int]]], device: str) -> tuple[NDArray[np.uint8], float]:
        """[images, height, width, RGB], and the seconds that decoding took."""
        with tempfile.NamedTemporaryFile(prefix="abreast-") as file:
            where = {"folder": str(self.checkpoint.decoder), "device": device, "path": file.name}
            reply = self._started().ask("decode", "decoding images", grids=grids, **where)
            pixels = np.fromfile(file.name, np.uint8)
        side = math.isqrt(len(pixels) // (3 * len(grids)))
        return pixels.reshape(-1, side, side, 3), reply["seconds"]

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _score(self, texts: list[Scored], device: str, dtype: str) -> list[NDArray[np.float32]]:
        with tempfile.NamedTemporaryFile(prefix="abreast-") as file:
            reply = self._started().ask(
                "score",
                "scoring outputs",
                folder=str(self.checkpoint.folder),
                device=device,
                dtype=dtype,
                texts=texts,
                path=file.name,
            )
            rows = np.fromfile(file.name, np.float32).reshape(-1, reply["vocabulary"])
        return np.split(rows, np.cumsum([count for _, count in texts[:-1]], dtype=int))

    def _started(self) -> Worker:
        if self._worker is None:
            if self.checkpoint.revision == self.checkpoint.folder.name != UNKNOWN:  # from the hub
                find_checkpoint(self.checkpoint.name, Path(), weights=True)
            target = replace(parse_targets(["transformers"])[0], text="(the reference model)")
            self._processes.logs.mkdir(parents=True, exist_ok=True)
            log = self._processes.logs / "reference.log"
            self._worker = Worker(target, Path(sys.executable), {}, limits_for(self._case), log)
            self._processes.callback(self._worker.close)
        return self._worker
