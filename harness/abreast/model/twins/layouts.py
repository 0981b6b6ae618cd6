"""A twin's experts in the other layouts that released checkpoints have."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from abreast.model.twins.names import REFERENCE

Tensors = dict[str, Tensor]


def lay_out(folder: Path, name: str) -> None:
    """Rewrites a checkpoint, and keeps it as it was in its folder REFERENCE. Raises ValueError."""
    stored = load_file(path := folder / "model.safetensors")
    if not (rewritten := dict(_LAYOUTS[name](stored))):
        raise ValueError(f"it has no experts that can be {name}")
    (folder / REFERENCE).mkdir()
    for file in (path, folder / "config.json"):
        shutil.copy(file, folder / REFERENCE)
    own = {key: each.contiguous().clone() for key, each in rewritten.items()}
    save_file(stored | own, path, metadata={"format": "pt"})


def _split(stored: Tensors) -> Iterator[tuple[str, Tensor]]:
    """Takes out stacks of [experts, inputs, outputs], and yields a tensor for each projection."""
    stacks = [key for key in stored if key.endswith("experts.gate_up_proj")]
    for experts in (key.removesuffix(".gate_up_proj") for key in stacks):
        if f"{experts}.gate_up_proj_bias" in stored:  # whose gates and ups alternate
            return
        gates, ups = stored.pop(f"{experts}.gate_up_proj").chunk(2, dim=-1)
        parts = {"gate": gates, "up": ups, "down": stored.pop(f"{experts}.down_proj")}
        for part, stack in parts.items():
            yield from ((f"{experts}.{n}.{part}_proj.weight", w.T) for n, w in enumerate(stack))


def _paired(stored: Tensors) -> Iterator[tuple[str, Tensor]]:
    """Takes out each expert's gate and up, and yields them as one tensor."""
    for gate in [key for key in stored if re.search(r"experts\.\d+\.gate_proj\.weight$", key)]:
        pair = [stored.pop(gate), stored.pop(gate.replace("gate_proj", "up_proj"))]
        yield gate.replace("gate_proj", "gate_up_proj"), torch.cat(pair)


_LAYOUTS = {"split": _split, "paired": _paired}
