"""A Hugging Face folder: the model's shape, and its weights by name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from abreast.engine.config import Refused
from abreast.engine.models import rotary

ARCHITECTURES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "llamagen": "LlamaGen"}
_ELSEWHERE = "use the transformers or vllm engine for it"


@dataclass(frozen=True)
class Shape:
    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    norm_eps: float
    tied: bool
    rope: dict[str, Any]
    context: int
    eos_ids: frozenset[int]
    image: dict[str, Any] | None = None  # LlamaGen's whole config.json

    @property
    def cached_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_size


def read_shape(folder: Path) -> Shape:
    """Reads a model's config.json. Raises Refused for a model that is not served."""
    config = _read(folder / "config.json")
    if config.get("model_type") not in ARCHITECTURES:
        name = (config.get("architectures") or [config.get("model_type")])[0]
        known = ", ".join(ARCHITECTURES.values())
        raise Refused(f"the architecture {name} is not one of {known}; {_ELSEWHERE}")
    try:
        heads = config["num_attention_heads"]
        rope = _rope(config)
        eos = [c.get("eos_token_id") for c in (config, _read(folder / "generation_config.json"))]
        shape = Shape(
            vocab_size=config["vocab_size"],
            width=config["hidden_size"],
            mlp_width=config["intermediate_size"],
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=config.get("head_dim") or config["hidden_size"] // heads,
            norm_eps=config.get("rms_norm_eps", 1e-6),
            tied=config.get("tie_word_embeddings", False),
            rope=rope,
            context=_context(config, rope),
            eos_ids=frozenset(i for ids in eos for i in ([ids] if type(ids) is int else ids or [])),
            image=config if config["model_type"] == "llamagen" else None,
        )
    except KeyError as key:
        raise Refused(f"the model's config.json lacks {key}; fetch the model again") from None
    for unsupported, what in (
        (config.get("quantization_config"), "quantised weights"),
        (config.get("hidden_act", "silu") != "silu", f"the activation {config.get('hidden_act')}"),
        (rope["rope_type"] not in rotary.KINDS, f"{rope['rope_type']} rotary scaling"),
        (rope["partial_rotary_factor"] != 1 or shape.head_size % 2, "channels that do not rotate"),
    ):
        if unsupported:
            raise Refused(f"the model has {what}, which builtin lacks; {_ELSEWHERE}")
    return shape


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    longest = config.get("max_position_embeddings", 2048)
    original = given.get("original_max_position_embeddings") or longest
    defaults = {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10000.0),
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
        "original_max_position_embeddings": original,
        "factor": longest / original,
    }
    return defaults | {key: value for key, value in given.items() if value is not None}


def _context(config: dict[str, Any], rope: dict[str, Any]) -> int:
    length = config.get("max_position_embeddings", 2048)
    if rope["rope_type"] == "linear":
        length *= rope["factor"]
    # Within its window, sliding attention is plain attention.
    slides = config["model_type"] == "mistral" or config.get("use_sliding_window")
    return int(min(length, (slides and config.get("sliding_window", 4096)) or length))


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError):
        raise Refused(f"the model's {path.name} is damaged; fetch the model again") from None


class Weights:
    """Read one at a time, so that loading takes little more memory than the model."""

    def __init__(self, folder: Path) -> None:
        shards = _read(folder / "model.safetensors.index.json").get("weight_map", {}).values()
        self._files: dict[str, Path] = {}
        for name in sorted(set(shards)) or ["model.safetensors"]:
            try:
                self._files |= dict.fromkeys(safe_open(folder / name, "pt").keys(), folder / name)
            except (OSError, SafetensorError):
                raise Refused(
                    f"the model's {name} is missing or damaged; fetch it again, or save the model "
                    "as safetensors"
                ) from None

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str, *shape: int) -> Tensor:
        if name not in self:
            raise Refused(f"the checkpoint has no {name}; fetch the model again")
        tensor = safe_open(self._files[name], "pt").get_tensor(name)
        if tensor.shape != shape:
            raise Refused(
                f"the checkpoint's {name} is {list(tensor.shape)} where config.json gives "
                f"{list(shape)}; use the config.json that belongs to it"
            )
        return tensor
