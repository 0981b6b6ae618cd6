"""A twin's checkpoint in the quantised formats that users have, and its exact dequantised copy."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from abreast.model.twins.names import REFERENCE

_GROUP = 64  # inputs that share a scale
_PROJECTION = re.compile(r".*_proj(?=\.weight$)")
_IN_A_LAYER = re.compile(r".*\.\d+\..*(?<!\.gate)\.weight$")  # but for a router
_SPARED = re.compile(r".*layers\.2\.mlp\.\w+_proj")  # where a format has a list of those it ignores
_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
_FP8_MAX = 448

Stored = tuple[dict[str, Tensor], Tensor]  # a layer's tensors, and the weights that they stand for


class _Format(NamedTuple):
    config: dict[str, Any]
    store: Callable[[Tensor], Stored]  # from [outputs, inputs]


def quantise(folder: Path, name: str) -> None:
    """Rewrites a checkpoint's projections, and saves in its folder REFERENCE what they now are."""
    chosen, config = FORMATS[name], json.loads((folder / "config.json").read_bytes())
    stored, meant = (load_file(folder / "model.safetensors") for _ in range(2))
    matrices = (key for key, each in meant.items() if each.dim() == 2 and _IN_A_LAYER.match(key))
    # An engine would take it for quantised too, and run on scales that nothing has set.
    if other := next((key for key in matrices if not _PROJECTION.match(key)), None):
        raise ValueError(f"only layers named *_proj are quantised, and it has {other}")
    for key in list(meant):
        is_spared = "ignore" in chosen.config and _SPARED.match(key)
        if not is_spared and (layer := _PROJECTION.match(key)):
            tensors, meant[key] = chosen.store(stored.pop(key))
            stored |= {f"{layer[0]}.{part}": each.contiguous() for part, each in tensors.items()}
    (folder / REFERENCE).mkdir()
    shutil.copy(folder / "config.json", folder / REFERENCE)
    for place, tensors in ((folder / REFERENCE, meant), (folder, stored)):
        save_file(tensors, place / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": chosen.config}))


def _in_groups(weight: Tensor, symmetric: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the codes from 0 to 15, each group's scale and zero, and what they stand for."""
    groups = weight.unflatten(1, (-1, _GROUP))
    low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
    scales = (high.maximum(-low) / 7 if symmetric else (high - low) / 15).bfloat16().float()
    zeros = torch.full_like(low, 8) if symmetric else (-low / scales).round()
    codes = (groups / scales + zeros).round().clamp(0, 15)
    meant = ((codes - zeros) * scales).flatten(1)
    return codes.flatten(1), scales[..., 0].half(), zeros[..., 0], meant


def _packed(codes: Tensor, order: list[int] | slice = slice(None)) -> Tensor:
    """Puts each eight codes of a row in one int32, the first in the lowest bits."""
    eights = codes.long().unflatten(1, (-1, 8))[..., order]
    return (eights << torch.arange(0, 32, 4)).sum(-1).to(torch.int32)


def _gptq(weight: Tensor) -> Stored:
    codes, scales, zeros, meant = _in_groups(weight, symmetric=True)
    groups = torch.arange(weight.shape[1], dtype=torch.int32) // _GROUP
    packed = {"qweight": _packed(codes).T, "qzeros": _packed(zeros.T - 1)}
    return packed | {"scales": scales.T, "g_idx": groups}, meant


def _awq(weight: Tensor) -> Stored:
    codes, scales, zeros, meant = _in_groups(weight, symmetric=False)
    packed = {"qweight": _packed(codes.T, _AWQ_ORDER), "qzeros": _packed(zeros.T, _AWQ_ORDER)}
    return packed | {"scales": scales.T}, meant


def _w4a16(weight: Tensor) -> Stored:
    codes, scales, _, meant = _in_groups(weight, symmetric=True)
    shape = torch.tensor(weight.shape)
    return {"weight_packed": _packed(codes), "weight_scale": scales, "weight_shape": shape}, meant


def _w8a8(weight: Tensor) -> Stored:
    # Seven bits, since a processor without VNNI sums pairs of products in 16, and saturates.
    scales = (weight.abs().amax(1, keepdim=True) / 63).bfloat16().float()
    codes = (weight / scales).round()
    return {"weight": codes.to(torch.int8), "weight_scale": scales}, codes * scales


def _fp8(weight: Tensor) -> Stored:
    # A power of two, so that an engine loses nothing when it gives fused layers one scale.
    scale = 2 ** (weight.abs().max() / _FP8_MAX).log2().ceil()
    codes = (weight / scale).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scale}, codes.float() * scale


def _compressed_tensors(form: str, weights: dict[str, Any], inputs: Any = None) -> dict[str, Any]:
    scheme = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": scheme},
        "ignore": ["lm_head", r"re:.*\.gate$", f"re:{_SPARED.pattern}"],
        "quantization_status": "compressed",
    }


_FOUR_BITS = {"bits": 4, "group_size": _GROUP}
_INT = {"type": "int", "symmetric": True}
FORMATS = {
    "gptq": _Format(_FOUR_BITS | {"quant_method": "gptq", "sym": True, "desc_act": False}, _gptq),
    "awq": _Format(
        _FOUR_BITS | {"quant_method": "awq", "zero_point": True, "version": "gemm"}, _awq
    ),
    "w4a16": _Format(
        _compressed_tensors(
            "pack-quantized", _INT | {"num_bits": 4, "strategy": "group", "group_size": _GROUP}
        ),
        _w4a16,
    ),
    "w8a8": _Format(
        _compressed_tensors(
            "int-quantized",
            _INT | {"num_bits": 8, "strategy": "channel"},
            _INT | {"num_bits": 8, "strategy": "token", "dynamic": True},
        ),
        _w8a8,
    ),
    "fp8": _Format({"quant_method": "fp8", "activation_scheme": "dynamic"}, _fp8),
}
