"""A checkpoint as its authors' scripts save it: plain, DDP, DeepSpeed, FSDP, or safetensors."""

import argparse
import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from abreast.errors import BadInput, first_sentence
from abreast.images.shapes import Tensors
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
        if key not in self.tensors or self.tensors[key].ndim != dimensions:
            raise BadInput(f"{self.name} has no {key} of {dimensions} dimensions; give {kind}.")
        return tuple(self.tensors[key].shape)

    def count(self, prefix: str) -> int:
        """Of the numbered parts under a prefix."""
        found = (re.match(rf"{re.escape(prefix)}\.(\d{{1,3}})\.", key) for key in self.tensors)
        return max((int(match[1]) + 1 for match in found if match), default=0)

    def require(self, expected: Tensors, what: str, fix: str) -> None:
        for key, shape in expected.items():
            if key not in self.tensors:
                raise BadInput(f"{self.name} does not fit {what}: it lacks {key}; {fix}.")
            if (found := tuple(self.tensors[key].shape)) != shape:
                raise BadInput(
                    f"{self.name} does not fit {what}: its {key} is {list(found)}, "
                    f"not {list(shape)}; {fix}."
                )


def read_saved(name: str, relative_to: Path) -> Saved:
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
