"""The VQ decoder: a grid of codes to pixels. Its structure is read from the weights' names."""

import itertools
import time
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ..device import OwnDevice
from .model import read_weights


class Decoder:
    def __init__(self, folder: str, device: str) -> None:
        weights = read_weights(folder).items()
        self._weights = {name: tensor.to(device, torch.float32) for name, tensor in weights}

    def pixels(self, codes: Tensor) -> Tensor:
        """Turns [images, rows, columns] into [images, RGB, height, width], in -1 to 1."""
        codebook = functional.normalize(self._weights["quantize.embedding.weight"], dim=1)
        x = self._conv("post_quant_conv", codebook[codes].permute(0, 3, 1, 2))
        x = self._residual("decoder.mid.0", self._conv("decoder.conv_in", x))
        x = self._residual("decoder.mid.2", self._attention("decoder.mid.1", x))
        for level in self._numbered("decoder.conv_blocks"):
            for block in self._numbered(f"{level}.res"):
                x = self._residual(block, x)
                if self._has(attention := block.replace(".res.", ".attn.")):
                    x = self._attention(attention, x)
            if self._has(f"{level}.upsample"):
                x = self._conv(f"{level}.upsample.conv", functional.interpolate(x, scale_factor=2))
        return self._conv("decoder.conv_out", functional.silu(self._norm("decoder.norm_out", x)))

    def _residual(self, name: str, x: Tensor) -> Tensor:
        h = x
        for half in "12":
            h = functional.silu(self._norm(f"{name}.norm{half}", h))
            h = self._conv(f"{name}.conv{half}", h)
        shortcut = f"{name}.nin_shortcut"
        return h + (self._conv(shortcut, x) if self._has(shortcut) else x)

    def _attention(self, name: str, x: Tensor) -> Tensor:
        h = self._norm(f"{name}.norm", x)
        q, k, v = (self._conv(f"{name}.{part}", h).flatten(2).mT for part in "qkv")
        seen = functional.scaled_dot_product_attention(q, k, v)
        return x + self._conv(f"{name}.proj_out", seen.mT.unflatten(2, x.shape[2:]))

    def _conv(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.conv2d(x, weight, bias, padding=weight.shape[-1] // 2)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.group_norm(x, 32, weight, bias, eps=1e-6)

    def _has(self, prefix: str) -> bool:
        return any(name.startswith(f"{prefix}.") for name in self._weights)

    def _numbered(self, prefix: str) -> Iterator[str]:
        return itertools.takewhile(self._has, (f"{prefix}.{n}" for n in itertools.count()))


def write_pixels(folder: str, device: str, grids: list[list[list[int]]], path: str) -> float:
    """Writes [images, height, width, RGB] bytes, and returns the seconds that decoding took."""
    decoder, codes = Decoder(folder, device), torch.tensor(grids, device=device)
    with torch.inference_mode():
        decoder.pixels(codes[:1, :2, :2])  # kernels are loaded off the clock
        OwnDevice(device).synchronize()
        began = time.perf_counter()
        pixels = torch.cat([decoder.pixels(one) for one in codes.split(1)])
        OwnDevice(device).synchronize()
        seconds = time.perf_counter() - began
    levels = ((pixels.clamp(-1, 1) + 1) * 127.5).round().byte()
    levels.permute(0, 2, 3, 1).cpu().numpy().tofile(path)
    return seconds
