"""How a script comes by its model and its adapters: by name, by making a twin, or as copies."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from abreast.model.checkpoint import read_json
from abreast.model.twins.names import twin_named
from abreast.plan.scenarios import Scenario
from abreast.system.cache import cache_dir
from abreast.worker.engine import Lora
from abreast.worker.twins import MARK

_OWN = "model"  # the folder of one that is made or copied
_NOT_CONFIGURED = (MARK, "transformers_version", "dtype", "torch_dtype")


@dataclass(frozen=True)
class Weights:
    """Its paths are relative to the script's folder."""

    model: str = _OWN
    options: dict[str, Any] = field(default_factory=dict)  # that the engine then needs
    config: dict[str, Any] | None = None  # of a twin that the script makes
    is_cyclic: bool = False  # as a thin twin is
    loras: tuple[Lora, ...] = ()
    copies: dict[str, Path] = field(default_factory=dict)


def weights_of(case: Scenario, needs_files: bool, needs_text: bool) -> Weights:
    """Returns a case's. Only a copy has a twin's template and processor, or a head of its own."""
    found, loras, copies = _model(case, needs_files, needs_text), [], {}
    for place, lora in enumerate(case.checkpoint.loras):
        if Path(lora.folder).is_relative_to(cache_dir()):  # a random one
            copies[name := f"adapters/{place}"] = Path(lora.folder)
            lora = lora._replace(folder=name)
        loras.append(lora)
    return replace(found, loras=tuple(loras), copies=found.copies | copies)


def _model(case: Scenario, needs_files: bool, needs_text: bool) -> Weights:
    settings, model = case.settings, case.checkpoint
    twin = twin_named(model.name)
    if not (twin or settings.thin_model or model.name == "tiny"):
        if model.revision:
            return Weights(model.name, {"revision": model.revision})
        return Weights(str(model.folder))
    config = read_json(model.folder / "config.json")
    config = {key: value for key, value in config.items() if key not in _NOT_CONFIGURED}
    if not needs_files and settings.thin_model and _is_on_the_hub(settings.model):
        return Weights(options={"tokenizer": settings.model}, config=config, is_cyclic=True)
    has_parts = any(each.is_dir() for each in model.folder.iterdir())
    if twin and not (needs_files or needs_text or has_parts or settings.thin_model):
        return Weights(options={"skip_tokenizer_init": True}, config=config)
    return Weights(copies={_OWN: model.folder})


def _is_on_the_hub(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not Path(name).exists()
