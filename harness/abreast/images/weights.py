"""Weights as their authors save them, or seeded random ones, as safetensors in the cache."""

import argparse
import hashlib
import itertools
import json
import math
import pickle
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors.torch import save_file

from abreast.errors import BadInput, first_sentence
from abreast.images.shapes import Tensors
from abreast.system.cache import made_once
from abreast.system.paths import user_path

REPOSITORY = "FoundationVision/LlamaGen"
_WRAPPERS = re.compile(r"^module\.|_orig_mod\.|_fsdp_wrapped_module\.")
_UNDER = ("model", "module", "state_dict")


@dataclass(frozen=True)
class Saved:
    name: str  # as the user gave it
    path: Path
    tensors: dict[str, torch.Tensor]
    arguments: dict[str, Any]  # of the training run, if they were saved

    def shape(self, key: str, dimensions: int, kind: str) -> tuple[int, ...]:
        """Returns a tensor's shape. Raises BadInput if this is not that `kind` of file."""
        if key not in self.tensors or self.tensors[key].ndim != dimensions:
            raise BadInput(f"{self.name} has no {key} of {dimensions} dimensions; give {kind}.")
        return tuple(self.tensors[key].shape)

    def count(self, prefix: str) -> int:
        """Returns the number of numbered parts under a prefix."""
        found = (re.match(rf"{re.escape(prefix)}\.(\d{{1,3}})\.", key) for key in self.tensors)
        return max((int(match[1]) + 1 for match in found if match), default=0)

    def require(self, expected: Tensors, what: str, fix: str) -> None:
        """Raises BadInput unless it has these tensors, in these shapes."""
        for key, shape in expected.items():
            if key not in self.tensors:
                raise BadInput(f"{self.name} does not fit {what}: it lacks {key}; {fix}.")
            if (found := tuple(self.tensors[key].shape)) != shape:
                raise BadInput(
                    f"{self.name} does not fit {what}: its {key} is {list(found)}, "
                    f"not {list(shape)}; {fix}."
                )


def read_saved(name: str, relative_to: Path) -> Saved:
    """Reads or fetches a checkpoint, and runs none of its code."""
    path = relative_to / user_path(name)
    if not path.exists():
        path = _download(name)
    try:
        top = _load(path)
    except Exception as error:  # a damaged file raises whatever its bytes happen to lead to
        code = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and code:
            raise BadInput(
                f"{name} holds a {code[1]}, and loading that could run code; "
                "save its weights alone."
            ) from None
        reason = first_sentence(error)
        raise BadInput(
            f"{name} is no checkpoint, or is damaged ({reason}); fetch it again."
        ) from None
    top = top if isinstance(top, dict) else {}
    weights = next((top[key] for key in _UNDER if isinstance(top.get(key), dict)), top)
    tensors = {
        _WRAPPERS.sub("", str(key)): value
        for key, value in weights.items()
        if isinstance(value, torch.Tensor)
    }
    return Saved(name, path, tensors, getattr(top.get("args"), "__dict__", {}))


def _load(path: Path) -> object:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        return safetensors.torch.load_file(path)
    with torch.serialization.safe_globals([argparse.Namespace]):  # training saves its arguments
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))


def _download(name: str) -> Path:
    """`FILE` in the authors' repository, or `OWNER/REPOSITORY/FILE`."""
    import huggingface_hub

    parts = name.split("/", 2)
    if name.startswith((".", "/", "~")) or len(parts) == 2:
        raise BadInput(f"The checkpoint {name} does not exist; check the path.")
    repository = "/".join(parts[:2]) if parts[1:] else REPOSITORY
    try:
        return Path(huggingface_hub.hf_hub_download(repository, parts[-1]))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        reason = first_sentence(error)
        raise BadInput(
            f"The checkpoint {name} is not a file and could not be fetched from {repository} on "
            f"Hugging Face ({reason}); check the path or the name."
        ) from None


RANDOM = "random-1"  # part of a folder's name: raise it with any change to the random weights
_SHARD = 2**26  # numbers: a shard is all that is in memory at a time
_INDEX = "model.safetensors.index.json"


def weights_folder(tensors: Tensors, saved: Saved | None) -> Path:
    """Returns the cached folder of these tensors: saved ones, or else random ones."""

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
    """Returns a folder of hard links to the weights, with this config.json."""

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
