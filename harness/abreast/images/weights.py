"""Weights in the cache as safetensors: a checkpoint's, or seeded random ones."""

import hashlib
import itertools
import json
import math
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from abreast.images.saved import Saved
from abreast.images.shapes import Tensors
from abreast.system.cache import made_once

RANDOM = "random-1"  # part of a folder's name: raise it with any change to the random weights
_SHARD = 2**26  # numbers: a shard is all that is in memory at a time
_INDEX = "model.safetensors.index.json"


def weights_folder(tensors: Tensors, saved: Saved | None) -> Path:
    def read(name: str) -> torch.Tensor:
        return (
            saved.tensors[name].detach().contiguous().clone() if saved else _random(name, tensors)
        )

    source: object = RANDOM
    if saved:
        source = [str(saved.path.resolve()), (stat := saved.path.stat()).st_size, stat.st_mtime_ns]
    label = (
        f"{saved.name if saved else 'random'}: {sum(map(math.prod, tensors.values())):,} weights"
    )
    name = f"weights-{_digest([source, tensors])}"
    return made_once("llamagen", name, lambda folder: _write(folder, tensors, read), label)


def with_config(weights: Path, config: dict[str, object]) -> Path:
    """Guidance and the grid are in config.json, so each choice gets a folder of hard links."""

    def fill(folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(config, indent=2))
        for file in weights.glob("model*"):
            try:
                (folder / file.name).hardlink_to(file)
            except OSError:
                shutil.copyfile(file, folder / file.name)

    return made_once(
        "llamagen", f"model-{_digest([weights.name, config])}", fill, f"links to {weights.name}"
    )


def _write(folder: Path, tensors: Tensors, read: Callable[[str], torch.Tensor]) -> None:
    ends = itertools.accumulate(map(math.prod, tensors.values()))
    files = {
        name: f"model-{end // _SHARD:04}.safetensors"
        for name, end in zip(tensors, ends, strict=True)
    }
    for file, names in itertools.groupby(files, files.__getitem__):
        save_file({name: read(name) for name in names}, folder / file, {"format": "pt"})
    (folder / _INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}))


def _random(name: str, tensors: Tensors) -> torch.Tensor:
    """The output head is filled too: the authors start it at zero, where every logit ties."""
    shape = tensors[name]
    if len(shape) == 1:
        return torch.full(shape, float(name.endswith("weight")), dtype=torch.bfloat16)
    count = math.prod(shape)
    # Raw bits, whose stream no release of numpy changes.
    bits = np.random.PCG64(zlib.crc32(name.encode())).random_raw(count // 4 + 1)
    uniform = torch.from_numpy(bits.view(np.int16)[:count]).float().view(shape)
    inputs = 1 if "embedding" in name else count // shape[0]
    return uniform.mul_(math.sqrt(3 / inputs) / 2**15).bfloat16()


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
