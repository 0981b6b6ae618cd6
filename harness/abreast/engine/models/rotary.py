"""Rotary position embeddings, as a multiplication of pairs of channels by complex numbers."""

import math
from typing import Any

import torch
from torch import Tensor

KINDS = ("default", "linear", "dynamic", "llama3", "yarn")


def turns(rope: dict[str, Any], head_size: int, length: int) -> Tensor:
    """Returns [length, 1, head size / 2], from angles in float32, as in training."""
    frequencies = 1 / rope["rope_theta"] ** (torch.arange(0, head_size, 2).float() / head_size)
    gain = 1.0
    # "dynamic" changes nothing within the original context, and we go no further.
    if rope["rope_type"] == "linear":
        frequencies /= rope["factor"]
    elif rope["rope_type"] in ("llama3", "yarn"):
        yarn = rope["rope_type"] == "yarn"
        kept = _kept_by_yarn(rope, head_size) if yarn else _kept_by_llama3(rope, frequencies)
        frequencies = torch.lerp(frequencies / rope["factor"], frequencies, kept.clamp(0, 1))
        gain = _yarn_gain(rope) if yarn else gain
    angles = torch.outer(torch.arange(length).float(), frequencies)
    return torch.complex(angles.cos() * gain, angles.sin() * gain)[:, None]


def rotate_(heads: Tensor, by: Tensor) -> None:
    """Rotates [tokens, heads, head size] in place. A pair's channels lie side by side."""
    wide = heads if heads.element_size() > 2 else heads.float()
    torch.view_as_complex(wide.unflatten(-1, (-1, 2))).mul_(by)
    if wide is not heads:
        heads.copy_(wide)


def pairs_side_by_side(weight: Tensor, head_size: int) -> Tensor:
    """Reorders a weight from Hugging Face's layout, which pairs i with i + half."""
    return weight.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)


def _kept_by_llama3(rope: dict[str, Any], frequencies: Tensor) -> Tensor:
    """The share of each frequency that is not stretched: fast ones keep all, slow ones none."""
    cycles = rope["original_max_position_embeddings"] * frequencies / math.tau
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    return (cycles - low) / (high - low)


def _kept_by_yarn(rope: dict[str, Any], head_size: int) -> Tensor:
    def pair_with(cycles: float) -> float:
        period = rope["original_max_position_embeddings"] / (cycles * math.tau)
        return head_size / 2 * math.log(period, rope["rope_theta"])

    fast, slow = pair_with(rope.get("beta_fast") or 32), pair_with(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow = max(fast, 0), min(slow, head_size - 1)
    return 1 - (torch.arange(head_size // 2) - fast) / (slow - fast or 0.001)


def _yarn_gain(rope: dict[str, Any]) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(1, rope["factor"]))

    if rope.get("attention_factor") is not None:
        return float(rope["attention_factor"])
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return gain(rope["mscale"]) / gain(rope["mscale_all_dim"])
    return gain(1)
