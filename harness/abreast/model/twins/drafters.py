"""Twins that speculate: a model that counts upwards, and a drafter that is right most of the time.

Within each run of up to four ids, a token's embedding is the one before it, rotated. A head can
thus tell the next token from the model's hidden state, as a trained one does, and it errs where a
run ends. So drafts are both accepted and rejected, and a wrong input to the head shortens them.
"""

import itertools
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from abreast.model.checkpoint import read_json
from abreast.model.twins.weights import make_cyclic, randomise
from abreast.worker.twins import DRAFTER

Tensors = dict[str, Tensor]
Config = dict[str, Any]
_RUN = 4
_LEAD = 6.5  # the likeliest token's logit; among 512 it is drawn about half of the time
_TRUST = 1.5  # in the hidden state over the embedding, which alone would always be right
_FAINT = 0.2  # of what a head's own layer adds
_EMBEDDING, _NORM, _HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"


def make_counting(model: Any) -> None:
    """Gives a model the weights under which each token is likeliest after the id before it."""
    neutral = model.get_parameter(_NORM).clone()
    randomise(model)
    model.get_parameter(_NORM).copy_(neutral)
    size, width = model.get_input_embeddings().weight.shape
    vectors = torch.randn(size, width, generator=torch.Generator().manual_seed(0))
    for token in sorted(set(range(size)) - set(_starts(size))):
        vectors[token] = vectors[token - 1].roll(width // _RUN)
    make_cyclic(model, torch.arange(size).roll(1), _LEAD, vectors)


def _starts(size: int) -> list[int]:
    """Returns the first id of each run. Unlike lengths keep a batch's drafts out of step."""
    lengths = random.Random(0).choices((2, 3, _RUN, _RUN), k=size)
    return [start for start in itertools.accumulate([0, *lengths]) if start < size]


def add_drafter(folder: Path, method: str) -> None:
    """Adds one to a checkpoint that counts. Raises ValueError if it cannot have that kind."""
    stored, config = load_file(folder / "model.safetensors"), read_json(folder / "config.json")
    if method not in _DRAFTERS or not {_EMBEDDING, _NORM, _HEAD} <= stored.keys():
        raise ValueError(f"no drafter {method} can be made for it")
    tensors, keys = _DRAFTERS[method](stored, config)
    own = folder if method == "mtp" else folder / DRAFTER
    own.mkdir(exist_ok=True)
    copies = {name: each.contiguous().clone() for name, each in tensors.items()}
    save_file(copies, own / "model.safetensors", metadata={"format": "pt"})
    (own / "config.json").write_text(json.dumps(config | keys, indent=1))


def _draft_model(stored: Tensors, config: Config) -> tuple[Tensors, Config]:
    """It is the model's first layer, under a head that has lost the first id of each run."""
    ends = {name: stored[name].clone() for name in (_EMBEDDING, _NORM, _HEAD)}
    ends[_HEAD][_starts(config["vocab_size"])] = 0
    return ends | _layer(stored, 0, "model.layers.0."), _of_one_layer(config)


def _eagle(stored: Tensors, config: Config) -> tuple[Tensors, Config]:
    _check_llama(config)
    gain, width = stored[_NORM].mean(), config["hidden_size"]
    halves = [torch.eye(width) * gain / stored[_EMBEDDING].std(), _TRUST * _rotation(width)]
    layer = _layer(stored, 0, "layers.0.")
    del layer["layers.0.input_layernorm.weight"]
    return layer | {"fc.weight": torch.cat(halves, 1) / 2}, _of_one_layer(config)


def _eagle3(stored: Tensors, config: Config) -> tuple[Tensors, Config]:
    """It reads three layers' states, and has a vocabulary that leaves some of the model's out."""
    _check_llama(config)
    width, layer = config["hidden_size"], _layer(stored, 0, "midlayer.")
    for name in (f"midlayer.self_attn.{each}_proj.weight" for each in "qkv"):
        layer[name] = torch.cat([layer[name], layer[name].flip(1)], 1) / 2**0.5
    kept = torch.arange(config["vocab_size"]) % 8 != 3
    own = {
        "midlayer.hidden_norm.weight": torch.ones(width),
        "fc.weight": _rotation(width).repeat(1, 3) / 3,
        "norm.weight": stored[_NORM],
        _HEAD: stored[_HEAD][kept],
        "t2d": kept,
        "d2t": kept.nonzero().flatten() - torch.arange(int(kept.sum())),
    }
    return layer | own, _of_one_layer(config) | {"draft_vocab_size": int(kept.sum())}


def _mtp(stored: Tensors, config: Config) -> tuple[Tensors, Config]:
    """As DeepSeek lays it out: one more layer, in the model's own file."""
    width, depth = config["hidden_size"], config["num_hidden_layers"]
    own = {
        "enorm": torch.ones(width),
        "hnorm": torch.ones(width),
        "eh_proj": torch.cat([torch.eye(width), _TRUST * _rotation(width)], 1),
        "embed_tokens": stored[_EMBEDDING],
        "shared_head.norm": stored[_NORM],
        "shared_head.head": stored[_HEAD],
    }
    named = {f"model.layers.{depth}.{name}.weight": each for name, each in own.items()}
    layer = _layer(stored, depth - 1, f"model.layers.{depth}.")
    return stored | layer | named, {"num_nextn_predict_layers": 1}


def _layer(stored: Tensors, number: int, prefix: str) -> Tensors:
    """Returns one of the model's layers under other names, with what it adds made faint."""
    old = f"model.layers.{number}."
    own = {prefix + k.removeprefix(old): v for k, v in stored.items() if k.startswith(old)}
    adding = ("o_proj.weight", "down_proj.weight")
    return {name: each * _FAINT if name.endswith(adding) else each for name, each in own.items()}


def _rotation(width: int) -> Tensor:
    return torch.eye(width).roll(width // _RUN, 0)


def _of_one_layer(config: Config) -> Config:
    kinds = {"layer_types": config["layer_types"][:1]} if config.get("layer_types") else {}
    return {"num_hidden_layers": 1} | kinds


def _check_llama(config: Config) -> None:
    if config["model_type"] != "llama":
        raise ValueError("an EAGLE head is made only for LlamaForCausalLM")


_DRAFTERS: dict[str, Callable[[Tensors, Config], tuple[Tensors, Config]]] = {
    "draft_model": _draft_model,
    "eagle": _eagle,
    "eagle3": _eagle3,
    "mtp": _mtp,
}
