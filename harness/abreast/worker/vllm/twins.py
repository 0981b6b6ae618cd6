"""Starting vLLM on a twin: without the waits that suit a large model, and on seeded weights."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import vllm.model_executor.models.registry
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

from ..device import model_config
from ..engine import BadOption
from ..twins import MARK, SEEDED, SEEDED_NAMES
from .options import in_one_process

_NUDGE = 0.25


@contextmanager
def for_twins(folder: str, settings: dict[str, Any]) -> Iterator[None]:
    """A context to start vLLM in. It adds to the settings, and leaves any other model alone."""
    mark, names = model_config(folder).get(MARK), hashlib.sha256()
    if mark and in_one_process(settings):
        # A new process would import vLLM again to inspect the class, for ten times the start.
        vllm.model_executor.models.registry._run_in_subprocess = lambda inspect: inspect()
        if settings.get("enforce_eager"):  # or single functions would still compile, for a minute
            torch.compiler.set_stance("force_eager")
    if mark != SEEDED:
        yield
        return
    if not in_one_process(settings):
        raise BadOption("this twin's weights are made in vLLM's own process; run vLLM in one")

    class SeededLoader(DummyModelLoader):  # type: ignore[misc]
        def load_weights(self, model: Any, *_: object) -> None:
            for name, weight in sorted(model.named_parameters()):
                names.update(f"{name} {tuple(weight.shape)}".encode())
                if weight.is_floating_point():
                    weight.data.copy_(_drawn(name, weight.shape))

    register_model_loader(SEEDED)(SeededLoader)
    settings["load_format"] = SEEDED
    yield
    settings[SEEDED_NAMES] = names.hexdigest()[:16]


def _drawn(name: str, shape: Any) -> Any:
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    noise = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    if len(shape) > 1:
        return noise / shape[-1] ** 0.5 * (2 if "embed" in name or "head" in name else 1)
    neutral = 0 if "bias" in name else -1 if name.endswith(".A") else 1
    return neutral + _NUDGE * noise
