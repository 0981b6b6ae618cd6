"""LlamaGen's forward pass: Llama's layers, over two streams for each token."""

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from abreast.engine.batch import Batch, paged_attention
from abreast.engine.config import EngineConfig
from abreast.engine.models import guidance, rotary
from abreast.engine.models.checkpoint import Shape, Weights
from abreast.engine.models.linear import Linear, linear, return_scraps
from abreast.engine.models.llama import Layer


class LlamaGen:
    def __init__(self, shape: Shape, weights: Weights, config: EngineConfig) -> None:
        assert shape.image
        self.shape, self.dtype = shape, getattr(torch, config.dtype)
        self._weights, self._config, self._streams = weights, config, shape.image["streams"]
        width, classes = shape.width, shape.image["num_classes"] + 1
        self.codes = self._read("tok_embeddings", shape.vocab_size, width)
        self.classes = self._read("cls_embedding.embedding_table", classes, width)
        self.layers = [self._layer(f"layers.{index}.") for index in range(shape.layers)]
        self.norm = self._read("norm", width)
        self.head = self._fused("", ["output"], shape.vocab_size, width)
        self.turns = guidance.grid_turns(shape.image, shape.head_size).to(config.device)
        self.scales = guidance.scales(shape.image).to(config.device)
        return_scraps()

    def forward(self, batch: Batch, cache: Tensor) -> Tensor:
        """Returns guided logits for `batch.outputs`: [outputs, codes]."""
        shape, streams, tokens = self.shape, self._streams, len(batch.token_ids)
        x = guidance.embed(batch.token_ids, batch.positions, self.codes, self.classes, streams)
        turns = self.turns[batch.positions, None]
        for layer, own_cache in zip(self.layers, cache, strict=True):
            qkv = layer.qkv(self._norm(x, layer.attention_norm)).view(tokens, streams, 3, -1)
            qkv = qkv.transpose(1, 2).reshape(tokens, -1, shape.head_size)
            rotary.rotate_(qkv[:, : -shape.heads], turns)
            seen = paged_attention(qkv[:, : shape.heads], qkv[:, shape.heads :], own_cache, batch)
            x += layer.out(seen.view_as(x))
            gate, up = layer.gate_up(self._norm(x, layer.mlp_norm)).chunk(2, dim=1)
            x += layer.down(silu(gate).mul_(up))
        if not len(batch.outputs):
            return x.new_empty(0, shape.vocab_size)
        last = self._norm(x.view(tokens, streams, -1)[batch.outputs], self.norm)
        return self.head(guidance.mix(last, self.scales[batch.positions[batch.outputs]]))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight.shape, weight, self.shape.norm_eps)

    def _layer(self, prefix: str) -> Layer:
        width, mlp = self.shape.width, self.shape.mlp_width
        return Layer(
            self._read(prefix + "attention_norm", width),
            self._fused(prefix + "attention.", ["wqkv"], 3 * width, width),
            self._fused(prefix + "attention.", ["wo"], width, width),
            self._read(prefix + "ffn_norm", width),
            self._fused(prefix + "feed_forward.", ["w1", "w3"], mlp, width),
            self._fused(prefix + "feed_forward.", ["w2"], width, mlp),
        )

    def _fused(self, prefix: str, names: list[str], *shape: int) -> Linear:
        weight = torch.cat([self._read(prefix + name, *shape) for name in names])
        return linear(weight, None, self._config.kernels == "fast")

    def _read(self, name: str, *shape: int) -> Tensor:
        return self._weights.read(f"{name}.weight", *shape).to(self._config.device, self.dtype)
