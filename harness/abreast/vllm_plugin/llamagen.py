"""LlamaGen as a model of vLLM's. One request is one image: see engine/models/guidance.py.

A head size that vLLM lacks is padded in the weights, with zeros, so that no step copies for it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from vllm.compilation.decorators import support_torch_compile
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from abreast.engine.models import guidance

_NAMES = {
    "cls_embedding.embedding_table": "classes",
    "tok_embeddings": "codes",
    "attention.w": "w",
    "feed_forward.": "",
}


def _linear(inputs: int, outputs: int, prefix: str) -> Any:
    return ReplicatedLinear(inputs, outputs, bias=False, return_bias=False, prefix=prefix)


def _head_size(config: Any) -> int:
    """Before padding."""
    return int(config.hidden_size * config.streams // config.num_attention_heads)


class _GridRotary(RotaryEmbedding):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        self._config = config
        sizes = (config.head_dim, _head_size(config), config.max_position_embeddings)
        super().__init__(*sizes, 10000, is_neox_style=False, dtype=torch.get_default_dtype())

    def _compute_cos_sin_cache(self) -> Tensor:
        turns = guidance.grid_turns(vars(self._config), self.rotary_dim)
        return torch.cat([turns.real, turns.imag], dim=1)


class _Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, rotary: _GridRotary, prefix: str) -> None:
        super().__init__()
        config = vllm_config.model_config.hf_config
        width, mlp, heads = config.hidden_size, config.intermediate_size, config.num_attention_heads
        self.streams, self.padded = config.streams, heads // config.streams * config.head_dim
        self.attention_norm = RMSNorm(width, config.rms_norm_eps)
        self.wqkv = _linear(width, 3 * self.padded, f"{prefix}.wqkv")
        self.rotary = rotary
        self.attention = Attention(
            heads,
            config.head_dim,
            scale=_head_size(config) ** -0.5,
            cache_config=vllm_config.cache_config,
            prefix=f"{prefix}.attention",
        )
        self.wo = _linear(self.padded, width, f"{prefix}.wo")
        self.ffn_norm = RMSNorm(width, config.rms_norm_eps)
        self.gate_up = _linear(width, 2 * mlp, f"{prefix}.gate_up")
        self.activation = SiluAndMul()
        self.w2 = _linear(mlp, width, f"{prefix}.w2")

    def forward(self, positions: Tensor, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        x, residual = self.attention_norm(x, residual)
        qkv = self.wqkv(x).view(-1, self.streams, 3, self.padded).transpose(1, 2)
        q, k, v = qkv.flatten(2).unbind(1)  # [tokens, streams * heads * head size]
        q, k = self.rotary(positions, q, k)
        x, residual = self.ffn_norm(
            self.wo(self.attention(q, k, v).view(-1, self.padded)), residual
        )
        return self.w2(self.activation(self.gate_up(x))), residual


@support_torch_compile(dynamic_arg_dims={"input_ids": 0, "positions": 0})
class _Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        config = vllm_config.model_config.hf_config
        self.streams, self.width = config.streams, config.hidden_size
        self.codes = nn.Embedding(config.vocab_size, self.width)
        self.classes = nn.Embedding(config.num_classes + 1, self.width)
        rotary = _GridRotary(config)
        self.layers = nn.ModuleList(
            _Layer(vllm_config, rotary, f"{prefix}.layers.{index}")
            for index in range(config.num_hidden_layers)
        )
        self.norm = RMSNorm(self.width, config.rms_norm_eps)
        self.register_buffer("scales", guidance.scales(vars(config)), persistent=False)

    def forward(self, input_ids: Tensor, positions: Tensor) -> Tensor:
        tables = (self.codes.weight, self.classes.weight)
        x = guidance.embed(input_ids, positions, *tables, self.streams)
        residual = torch.zeros_like(x)
        for layer in self.layers:
            x, residual = layer(positions, x, residual)
        x, _ = self.norm(x, residual)
        return guidance.mix(x.view(-1, self.streams, self.width), self.scales[positions])


class LlamaGenForImageGeneration(nn.Module):  # type: ignore[misc]
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        self.config = vllm_config.model_config.hf_config
        if vllm_config.parallel_config.world_size > 1:
            raise ValueError("LlamaGen runs on one device; leave out the parallel sizes")
        self.model = _Transformer(vllm_config=vllm_config, prefix="model")
        self.output = _linear(self.config.hidden_size, self.config.vocab_size, "output")

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        return self.model.codes(input_ids)

    def forward(self, input_ids: Tensor, positions: Tensor, **_: object) -> Tensor:
        return self.model(input_ids, positions)

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return self.output(hidden_states)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        parameters, loaded = dict(self.named_parameters()), set()
        size = _head_size(self.config)
        spare = self.config.head_dim - size
        for name, weight in weights:
            for theirs, ours in _NAMES.items():
                name = name.replace(theirs, ours)
            name = name if name == "output.weight" else f"model.{name}"
            rows = slice(None)
            if ".wqkv." in name:
                weight = nn.functional.pad(weight.unflatten(0, (-1, size)), (0, 0, 0, spare))
                weight = weight.flatten(0, 1)
            elif ".wo." in name:
                weight = nn.functional.pad(weight.unflatten(1, (-1, size)), (0, spare)).flatten(1)
            elif ".w1." in name or ".w3." in name:
                rows = slice(len(weight)) if ".w1." in name else slice(len(weight), None)
                name = name.replace(".w1.", ".gate_up.").replace(".w3.", ".gate_up.")
            parameters[name].data[rows].copy_(weight)
            loaded.add(name)
        return loaded
