"""The tensors' side of a step: the model, its KV cache, and one forward pass."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from abreast.engine.batch import BatchBuilder
from abreast.engine.config import EngineConfig
from abreast.engine.models.llama import Llama
from abreast.engine.models.llamagen import LlamaGen
from abreast.engine.scheduler import Chunk

_KERNELS = {
    # Not cuDNN's, which plans anew for every length of context.
    "fast": [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH],
    "plain": [SDPBackend.MATH],
}


class Runner:
    def __init__(self, model: Llama | LlamaGen, config: EngineConfig, num_blocks: int) -> None:
        shape = model.shape
        self.model, self._kernels = model, _KERNELS[config.kernels]
        # Zeros, since a mask does not hide a NaN.
        self.cache = torch.zeros(
            (shape.layers, num_blocks, config.block_size, 2 * shape.kv_heads, shape.head_size),
            dtype=config.cache_dtype,
            device=config.device,
        )
        self._builder = BatchBuilder(
            config.block_size, shape.heads // shape.kv_heads, model.dtype, config.device
        )

    def copy_blocks(self, copies: list[tuple[int, int]]) -> None:
        _copy(self.cache, copies)

    def copy_slots(self, copies: list[tuple[int, int]]) -> None:
        _copy(self.cache.flatten(1, 2), copies)

    def forward(self, chunks: list[Chunk]) -> Tensor:
        """Returns the logits of `Batch.outputs`."""
        batch = self._builder.build(chunks)
        with sdpa_kernel(self._kernels):
            logits = self.model.forward(batch, self.cache)
        if logits.is_cuda:
            torch.cuda.synchronize(logits.device)  # or the sampler's time would include the pass
        return logits


def _copy(cache: Tensor, copies: list[tuple[int, int]]) -> None:
    if copies:
        sources, destinations = torch.tensor(copies, device=cache.device).T
        for layer in cache:
            layer.index_copy_(0, destinations, layer.index_select(0, sources))
