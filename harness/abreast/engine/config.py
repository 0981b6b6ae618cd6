"""The engine's options. Where vLLM has the same one, it has vLLM's name."""

from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, Field, ValidationError

from abreast.engine.proposers.config import SpeculativeConfig

Count = Annotated[int, Field(ge=1)]


class Refused(ValueError):
    """A model, an option or a request that cannot be served. The message names the fix."""


class EngineConfig(BaseModel, extra="forbid", frozen=True, strict=True):
    device: str = "cpu"
    dtype: Literal["float32", "bfloat16", "float16", "float64"] = "float32"
    kv_cache_dtype: Literal["auto", "fp8"] = "auto"
    kernels: Literal["fast", "plain"] = "fast"
    sampler: Literal["vectorized", "loop"] = "vectorized"
    seed: int = 0  # for requests that bring none
    max_model_len: Count | None = None
    max_num_seqs: Count = 256
    max_num_batched_tokens: Count = 2048
    enable_chunked_prefill: bool = True
    enable_prefix_caching: bool = False
    block_size: Count = 16
    kv_cache_memory_bytes: Count = 256 * 2**20
    num_gpu_blocks_override: Count | None = None
    speculative_config: SpeculativeConfig | None = None

    @property
    def cache_dtype(self) -> torch.dtype:
        return torch.uint8 if self.kv_cache_dtype == "fp8" else getattr(torch, self.dtype)


def read_config(options: dict[str, Any]) -> EngineConfig:
    """Returns the options as a configuration. Raises Refused for a bad one."""
    try:
        return EngineConfig.model_validate(options)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = ".".join(map(str, error["loc"]))
        problem = error["msg"].removeprefix("Input ").removeprefix("Value error, ")
        if error["type"] == "missing":
            problem = "is missing; add it"
        value = "" if isinstance(error["input"], dict) else f"={error['input']}"
        raise Refused(f"{name}{value} {problem}") from None
