"""Where a model comes from: a checkpoint that exists, or a twin that stands in for one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from abreast.model.checkpoint import Checkpoint, find_checkpoint
from abreast.model.thin import thin_checkpoint


class ModelSource(Protocol):
    """A source is hashable, so that a plan finds each model only once."""

    def find(self) -> Checkpoint:
        """Fetches or makes the model, and returns its files. Raises ModelUnfit."""


@dataclass(frozen=True)
class Published:
    """A checkpoint on the hub or in a folder, or the model `tiny`."""

    name: str
    relative_to: Path
    weights: bool = True  # False if no target loads them
    revision: str | None = None

    def find(self) -> Checkpoint:
        return find_checkpoint(self.name, self.relative_to, self.weights, self.revision)


@dataclass(frozen=True)
class ThinTwin:
    """Two narrow layers of random weights, under another model's tokenizer."""

    original: Checkpoint

    def find(self) -> Checkpoint:
        return thin_checkpoint(self.original)
