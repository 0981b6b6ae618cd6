"""LoRA adapters in PEFT's layout: the user's own, or random ones that fit a model."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from abreast.errors import ModelUnfit
from abreast.model.checkpoint import Checkpoint, architecture_of, download, fetch_weights, read_json
from abreast.system.cache import made_once
from abreast.system.paths import user_path
from abreast.worker.engine import Lora

_CONFIG = "adapter_config.json"
_ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj", "qkv_proj", "out_proj")
_MLP = ("gate_proj", "up_proj", "down_proj", "gate_up_proj", "fc1", "fc2")
_ENDS = ("embed_tokens", "lm_head")
# The layers and the scaling of random adapters, in turn. An engine packs some layers into one,
# and an adapter may have only a part of such a pack.
_SHAPES: list[tuple[tuple[str, ...], dict[str, Any]]] = [
    ((*_ATTENTION, *_MLP), {"lora_alpha": 24}),
    (("q_proj", "v_proj", "qkv_proj"), {"lora_alpha": 5}),
    ((*_ATTENTION, *_MLP), {"lora_alpha": 8, "use_rslora": True}),
    ((*_MLP[1:], *_ENDS), {"lora_alpha": 32}),
]
_OF_OTHER_PARTS = re.compile(r"expert|vis(ion|ual)|audio|projector|connector|mtp")
_STRENGTH = 0.3  # of what an adapter adds to a layer's output, for inputs of size 1


def find_loras(
    model: Checkpoint, sources: Mapping[str, str | int], relative_to: Path
) -> tuple[Lora, ...]:
    """Fetches or makes a model's adapters. Raises ModelUnfit.

    Each name has a source: a folder, a name on the hub, or the rank of a random adapter.
    """
    loras = []
    for place, (name, source) in enumerate(sources.items()):
        if isinstance(source, int):
            loras.append(Lora(name, str(_random(model, source, place)), source))
        else:
            folder = _found(source, relative_to)
            loras.append(Lora(name, str(folder), _rank_of(folder, source)))
    return tuple(loras)


def _found(source: str, relative_to: Path) -> Path:
    if (local := relative_to / user_path(source)).is_dir():
        return local.absolute()
    if local.exists() or source.startswith((".", "/", "~")):
        raise ModelUnfit(f"the adapter {source} is not a folder; name the one with its {_CONFIG}.")
    return download(source, "adapter")


def _rank_of(folder: Path, source: str) -> int:
    config = read_json(folder / _CONFIG)
    if config.get("peft_type") != "LORA" or type(config.get("r")) is not int:
        raise ModelUnfit(
            f"{source} has no {_CONFIG} of a LoRA adapter; name a folder that PEFT has saved."
        )
    if not any(folder.glob("adapter_model.*")):
        raise ModelUnfit(f"the adapter {source} has no adapter_model.safetensors; fetch it again.")
    return int(config["r"])


def _random(model: Checkpoint, rank: int, place: int) -> Path:
    layers, keys = _SHAPES[place % len(_SHAPES)]
    scale = keys["lora_alpha"] / (rank**0.5 if keys.get("use_rslora") else rank)

    def fill(folder: Path) -> None:
        if not (sizes := dict(_matrices(model, layers))):
            raise ModelUnfit(
                f"no random adapter fits the model {model.name}, whose layers have other names "
                "than a Llama's; name an adapter of its own."
            )
        draw, weights = np.random.RandomState(place).standard_normal, {}
        for name, (rows, columns) in sizes.items():
            gain, stem = _STRENGTH / scale / rank**0.5, f"base_model.model.{name}.lora"
            if name.endswith("embed_tokens"):  # whose inputs are its rows
                weights[f"{stem}_embedding_A"] = draw((rank, rows)) / columns**0.5
                weights[f"{stem}_embedding_B"] = draw((columns, rank)) * gain
            else:
                weights[f"{stem}_A.weight"] = draw((rank, columns)) / columns**0.5
                weights[f"{stem}_B.weight"] = draw((rows, rank)) * gain
        tensors = {name: each.astype(np.float16) for name, each in weights.items()}
        save_file(tensors, str(folder / "adapter_model.safetensors"))
        config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "bias": "none"}
        (folder / _CONFIG).write_text(json.dumps(config | keys | {"target_modules": [*sizes]}))

    terms = [model.name, model.revision or model.fingerprint(), rank, place]
    digest = hashlib.sha256(repr(terms).encode() + Path(__file__).read_bytes()).hexdigest()
    return made_once("models", f"lora-{digest[:16]}", fill, f"a random adapter of {model.name}")


def _matrices(model: Checkpoint, layers: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """Yields the name and the shape of each such layer of the language model."""
    fetch_weights(model)
    is_tied = read_json(model.folder / "config.json").get("tie_word_embeddings", True)
    has_ends = architecture_of(model) == "LlamaForCausalLM" and not is_tied  # that vLLM adapts
    wanted = tuple(f"{name}.weight" for name in layers if has_ends or name not in _ENDS)
    for path in sorted(model.folder.glob("*.safetensors")):
        with safe_open(path, "numpy") as file:
            for key in filter(lambda key: key.endswith(wanted), file.keys()):
                if not _OF_OTHER_PARTS.search(key):
                    yield key.removesuffix(".weight"), file.get_slice(key).get_shape()
