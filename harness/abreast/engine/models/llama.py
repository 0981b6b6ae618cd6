"""Llama's forward pass, over the flat row of a step's tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from abreast.engine.batch import Batch, paged_attention
from abreast.engine.config import EngineConfig
from abreast.engine.models import rotary
from abreast.engine.models.checkpoint import Shape, Weights
from abreast.engine.models.linear import Linear, linear, return_scraps


@dataclass
class Layer:
    attention_norm: Tensor
    qkv: Linear
    out: Linear
    mlp_norm: Tensor
    gate_up: Linear
    down: Linear


class Llama:
    def __init__(self, shape: Shape, weights: Weights, config: EngineConfig, length: int) -> None:
        self.shape, self.dtype = shape, getattr(torch, config.dtype)
        self._weights, self._config = weights, config
        table = (shape.vocab_size, shape.width)
        # Left as stored: on a processor it stays a mapped file, of which few rows are read.
        self.embedding = weights.read("model.embed_tokens.weight", *table).to(config.device)
        self.layers = [self._layer(f"model.layers.{index}.") for index in range(shape.layers)]
        self.norm = self._read("model.norm.weight", shape.width)
        tied = shape.tied and "lm_head.weight" not in weights
        head = self.embedding.to(self.dtype) if tied else self._read("lm_head.weight", *table)
        self.head = linear(head, None, config.kernels == "fast")
        self.turns = rotary.turns(shape.rope, shape.head_size, length).to(config.device)
        return_scraps()

    def forward(self, batch: Batch, cache: Tensor) -> Tensor:
        """Logits for `batch.outputs`: [outputs, vocabulary]."""
        shape = self.shape
        x = self.embedding[batch.token_ids].to(self.dtype)  # [tokens, width]
        turns = self.turns[batch.positions]
        for layer, own_cache in zip(self.layers, cache, strict=True):
            qkv = layer.qkv(self._norm(x, layer.attention_norm)).view(len(x), -1, shape.head_size)
            rotary.rotate_(qkv[:, : -shape.kv_heads], turns)
            queries, new = qkv[:, : shape.heads], qkv[:, shape.heads :]
            x += layer.out(paged_attention(queries, new, own_cache, batch))
            gate, up = layer.gate_up(self._norm(x, layer.mlp_norm)).chunk(2, dim=1)
            x += layer.down(silu(gate).mul_(up))
        if not len(batch.outputs):
            return x.new_empty(0, shape.vocab_size)
        return self.head(self._norm(x[batch.outputs], self.norm))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight.shape, weight, self.shape.norm_eps)

    def _layer(self, prefix: str) -> Layer:
        shape, attention, mlp = self.shape, prefix + "self_attn.", prefix + "mlp."
        queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        return Layer(
            self._read(prefix + "input_layernorm.weight", shape.width),
            self._fused(attention, shape.width, q_proj=queries, k_proj=keys, v_proj=keys),
            self._fused(attention, queries, o_proj=shape.width),
            self._read(prefix + "post_attention_layernorm.weight", shape.width),
            self._fused(mlp, shape.width, gate_proj=shape.mlp_width, up_proj=shape.mlp_width),
            self._fused(mlp, shape.mlp_width, down_proj=shape.width),
        )

    def _fused(self, prefix: str, inputs: int, **outputs: int) -> Linear:
        """Projections of the same input, as one product."""

        def stacked(kind: str, *columns: int) -> Tensor:
            parts = []
            for name, rows in outputs.items():
                part = self._read(f"{prefix}{name}.{kind}", rows, *columns)
                if name in ("q_proj", "k_proj"):
                    part = rotary.pairs_side_by_side(part, self.shape.head_size)
                parts.append(part)
            return torch.cat(parts)

        has_bias = any(f"{prefix}{name}.bias" in self._weights for name in outputs)
        bias = stacked("bias") if has_bias else None
        return linear(stacked("weight", inputs), bias, self._config.kernels == "fast")

    def _read(self, name: str, *shape: int) -> Tensor:
        return self._weights.read(name, *shape).to(self._config.device, self.dtype)
