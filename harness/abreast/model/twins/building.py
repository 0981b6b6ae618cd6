"""Having transformers build a twin and save it, in the layout that released checkpoints have."""

import json
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from abreast.model.checkpoint import read_json
from abreast.model.twins.checkpoints import causal_models
from abreast.model.twins.drafters import add_drafter, make_counting
from abreast.model.twins.layouts import lay_out
from abreast.model.twins.names import Twin, tables
from abreast.model.twins.quantising import quantise
from abreast.model.twins.shrinking import shrunk
from abreast.model.twins.weights import randomise

_MOST_PARAMETERS = 2e9  # beyond which some size has escaped the rules
_OF_THE_LIBRARY = ("_name_or_path", "output_attentions")  # an older one refuses them when nested


def save_twin(twin: Twin, folder: Path) -> None:
    """Writes its configuration and weights."""
    keys = twin.keys
    layout, drafter = keys.pop("expert_layout", None), keys.pop("drafter", None)
    keys |= {"tie_word_embeddings": False} if drafter else {}
    save_shrunk(twin.architecture, keys, {}, make_counting if drafter else randomise, folder)
    if drafter:
        add_drafter(folder, drafter)
    if layout:
        lay_out(folder, layout)
    if twin.format:
        quantise(folder, twin.format)


def save_shrunk(
    architecture: str,
    keys: Mapping[str, Any],
    original: Mapping[str, Any],
    set_weights: Callable[[Any], None],
    folder: Path,
) -> None:
    """Writes a small model with these keys, and with all but the sizes of an `original` one."""
    keys = dict(keys)
    is_original = keys.pop("original_format", True)
    kind = getattr(transformers, causal_models()[architecture.lower()])
    config = partial(shrunk, kind.config_class, keys, original)
    save_model(kind, config, set_weights, folder, architecture, is_original)


def save_model(
    kind: Any,
    make_config: Callable[[], Any],
    set_weights: Callable[[Any], None],
    folder: Path,
    architecture: str | None = None,
    is_original: bool = True,
) -> None:
    """Writes a model of this class, under the name of its `architecture` if that differs."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with warnings.catch_warnings(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        config = make_config()
        with torch.device("meta"):
            if (count := kind(config).num_parameters()) > _MOST_PARAMETERS:
                raise ValueError(f"the rules leave it {count:,} parameters")
        torch.manual_seed(0)
        model = kind(config).eval()
        set_weights(model)
        model.save_pretrained(folder, save_original_format=is_original)
    saved = read_json(folder / "config.json") | {"architectures": [architecture or kind.__name__]}
    for table in (value for value in saved.values() if isinstance(value, dict)):
        for key in _OF_THE_LIBRARY:
            table.pop(key, None)
    (folder / "config.json").write_text(json.dumps(saved, indent=1))
    if more := tables()["generation"].get(config.model_type):
        path = folder / "generation_config.json"
        path.write_text(json.dumps(read_json(path) | more | {"_from_model_config": False}))
