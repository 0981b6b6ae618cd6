"""The transformer, with guidance as a doubled batch. It shares no code with the engines."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from ..device import model_config


class LlamaGen:
    """With `cast_on_use`, weights stay as stored, so that float64 takes no more memory."""

    def __init__(self, folder: str, device: str, dtype: str, cast_on_use: bool = False) -> None:
        self.config = config = model_config(folder)
        self.device, self.dtype = device, getattr(torch, dtype)
        self._weights = {
            name.removesuffix(".weight"): tensor.to(device, None if cast_on_use else self.dtype)
            for name, tensor in read_weights(folder).items()
        }
        self._size = config["head_dim"]
        self._heads = config["hidden_size"] // self._size
        code = torch.arange(config["max_position_embeddings"]) - 1
        speeds = 1 / 10000 ** (torch.arange(0, self._size // 2, 2).float() / (self._size // 2))
        places = (code // config["grid_size"], code % config["grid_size"])
        angles = torch.cat([torch.outer(place.float(), speeds) for place in places], dim=1)
        # Zero at the class, whose query and key are thus zero.
        self._cos, self._sin = (
            (wave * (code >= 0)[:, None]).to(device) for wave in (angles.cos(), angles.sin())
        )

    def new_cache(self, images: int, length: int) -> Tensor:
        rows, layers = images * self.config["streams"], self.config["num_hidden_layers"]
        shape = (layers, 2, rows, self._heads, -(-length // 8) * 8, self._size)
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def guided_logits(self, ids: Tensor, start: int = 0, cache: Tensor | None = None) -> Tensor:
        """Returns the logits after [images, tokens] from `start` on. Position 0 is the class."""
        config = self.config
        x = self._weight("tok_embeddings", ids.repeat(config["streams"], 1))
        if start == 0:
            labels = ids[:, 0] % config["num_classes"]
            rows = torch.cat([labels, torch.full_like(labels, config["num_classes"])])
            x[:, 0] = self._weight("cls_embedding.embedding_table", rows[: len(x)])
        positions = torch.arange(start, start + ids.shape[1], device=self.device)
        logits = _widened(self._forward(x, positions, cache))
        if config["streams"] == 1:
            return logits
        conditional, null = logits.chunk(2)
        guided = null + config["cfg_scale"] * (conditional - null)
        if config["cfg_interval"] < 0:
            return guided
        return guided.where((positions < config["cfg_interval"] + 2)[:, None], conditional)

    def _forward(self, x: Tensor, positions: Tensor, cache: Tensor | None) -> Tensor:
        context = len(positions) if cache is None else cache.shape[-2]
        mask = torch.arange(context, device=self.device) <= positions[:, None]
        cos, sin = self._cos[positions], self._sin[positions]
        for index in range(self.config["num_hidden_layers"]):
            layer = f"layers.{index}."
            qkv = self._linear(layer + "attention.wqkv", self._norm(layer + "attention_norm", x))
            q, k, v = qkv.unflatten(-1, (3, self._heads, self._size)).permute(2, 0, 3, 1, 4)
            q, k = _rotated(q, cos, sin), _rotated(k, cos, sin)
            if cache is not None:
                keys, values = cache[index]
                k, v = keys.index_copy_(2, positions, k), values.index_copy_(2, positions, v)
            seen = functional.scaled_dot_product_attention(q, k, v, mask)
            x = x + self._linear(layer + "attention.wo", seen.transpose(1, 2).flatten(2))
            normed = self._norm(layer + "ffn_norm", x)
            gate, up = (self._linear(f"{layer}feed_forward.{w}", normed) for w in ("w1", "w3"))
            x = x + self._linear(layer + "feed_forward.w2", functional.silu(gate) * up)
        return self._linear("output", self._norm("norm", x))

    def _weight(self, name: str, rows: Tensor | None = None) -> Tensor:
        weight = self._weights[name]
        return (weight if rows is None else weight[rows]).to(self.dtype)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self._weight(name))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        wide = _widened(x)
        scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.config["rms_norm_eps"])
        return (wide * scale).to(x.dtype) * self._weight(name)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = _widened(heads).unflatten(-1, (-1, 2)).unbind(-1)
    pairs = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1)
    return pairs.flatten(-2).to(heads.dtype)


def _widened(x: Tensor) -> Tensor:
    return x if x.element_size() > 2 else x.float()


def read_weights(folder: str) -> dict[str, Tensor]:
    """Returns a folder's tensors as mapped files, which take no memory of their own."""
    files = sorted(Path(folder).glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}
