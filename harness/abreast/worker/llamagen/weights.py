"""The tensors of a cached folder."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor


def read_weights(folder: str) -> dict[str, Tensor]:
    """As mapped files, which take no memory of their own."""
    files = sorted(Path(folder).glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}
