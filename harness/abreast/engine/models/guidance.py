"""Classifier-free guidance inside one request, for the built-in engine and the vLLM plug-in.

Each token carries two streams, the class's and the null class's, which attention sees as twice the
heads. No scheduler can then part or reorder them.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

Config = Mapping[str, Any]  # the folder's config.json


def embed(ids: Tensor, positions: Tensor, codes: Tensor, classes: Tensor, streams: int) -> Tensor:
    """Returns [tokens * streams, width]. Position 0 holds a class, and later ones codes."""
    null = classes.shape[0] - 1
    labels = torch.stack([ids % null, torch.full_like(ids, null)][:streams], dim=1)
    return classes[labels].where((positions == 0)[:, None, None], codes[ids, None]).flatten(0, 1)


def mix(streams: Tensor, scales: Tensor) -> Tensor:
    """Turns [tokens, streams, width] into [tokens, width]. The head is linear, so it can follow."""
    if streams.shape[1] == 1:
        return streams[:, 0]
    conditional, null = streams.to(torch.promote_types(streams.dtype, scales.dtype)).unbind(1)
    return (null + scales[:, None] * (conditional - null)).to(streams.dtype)


def scales(config: Config) -> Tensor:
    """Returns the strength of guidance at each position."""
    table = torch.full(
        [config["max_position_embeddings"]], config["cfg_scale"], dtype=torch.float32
    )
    if config["cfg_interval"] >= 0:
        table[config["cfg_interval"] + 2 :] = 1
    return table


def grid_turns(config: Config, head_size: int) -> Tensor:
    """Returns [positions, head size / 2]: half the pairs turn by row, and half by column."""
    half, grid = head_size // 2, config["grid_size"]
    frequencies = 1 / 10000 ** (torch.arange(0, half, 2).float() / half)
    code = torch.arange(-1, config["max_position_embeddings"] - 1)
    angles = (torch.stack([code // grid, code % grid], dim=1)[..., None] * frequencies).flatten(1)
    # The class has no place in the grid, and its query and key are zero.
    return torch.polar((code >= 0).float()[:, None].expand_as(angles), angles)
