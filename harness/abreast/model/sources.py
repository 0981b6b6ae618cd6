"""Where a model comes from: a checkpoint that exists, or a twin that stands in for one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from abreast.errors import ModelUnfit
from abreast.model.checkpoint import Checkpoint, find_checkpoint
from abreast.model.encoders import is_pooling, pooling_twin
from abreast.model.thin import thin_checkpoint
from abreast.model.twins.checkpoints import twin_checkpoint
from abreast.model.twins.names import EACH, Twin, twin_named
from abreast.model.twins.vision import seeing_architectures, vision_twin


class ModelSource(Protocol):
    """A source is hashable, so that a plan finds each model only once."""

    def find(self) -> Checkpoint:
        """Fetches or makes the model, and returns its files. Raises ModelUnfit."""


@dataclass(frozen=True)
class Published:
    """A checkpoint on the hub or in a folder, the model `tiny`, or a twin that is named."""

    name: str
    relative_to: Path
    weights: bool = True  # False if no target loads them
    revision: str | None = None

    def find(self) -> Checkpoint:
        if self.name == EACH:
            raise ModelUnfit(f"only `abreast check architectures` takes {EACH}; name one twin.")
        if twin := twin_named(self.name):
            return _made(twin)
        return find_checkpoint(self.name, self.relative_to, self.weights, self.revision)


def _made(twin: Twin) -> Checkpoint:
    if twin.architecture in seeing_architectures():
        return vision_twin(twin)
    return pooling_twin(twin) if is_pooling(twin.architecture) else twin_checkpoint(twin)


@dataclass(frozen=True)
class ThinTwin:
    """A few narrow layers of random weights, with another model's architecture and tokenizer."""

    original: Checkpoint
    as_llama: bool = False  # whatever the original is

    def find(self) -> Checkpoint:
        return thin_checkpoint(self.original, self.as_llama)
