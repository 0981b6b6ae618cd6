"""The options that vLLM is started with: the user's, checked, over defaults for the device."""

import dataclasses
import inspect
import os
from pathlib import Path
from typing import Any

import vllm
import vllm.config
import vllm.envs

from ..device import cache_share, choose_dtype, model_config
from ..engine import Setup, check_names

_MIB = 1024**2
_CPU_BLOCK = 128  # tokens in a KV block
_CACHE_OPTIONS = {"kv_cache_memory_bytes", "gpu_memory_utilization"}


def defaults(setup: Setup, device: str, options: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that abreast chooses. docs/targets.md gives the reasons."""
    chosen = {
        "dtype": choose_dtype(device, setup.model),
        # The whole context of the model may not fit in the cache.
        "max_model_len": _context_for(setup),
        "enable_prefix_caching": setup.prefix_caching,
        "seed": setup.seed,
    }
    if setup.most_logprobs > Setup.most_logprobs:
        chosen["max_logprobs"] = setup.most_logprobs
    if not any(Path(setup.model).glob("tokenizer*")):
        chosen["skip_tokenizer_init"] = True
    if device != "cpu":
        # The rest is for each process's CUDA context, and for graphs.
        return chosen | {"gpu_memory_utilization": round(0.9 / setup.engines_loaded, 3)}
    chosen["enforce_eager"] = True  # compiling takes minutes and needs a C++ compiler
    if not _is_parallel(options):
        chosen["distributed_executor_backend"] = "uni"
    if not sizes_the_cache(options):
        chosen["kv_cache_memory_bytes"] = _cpu_cache_bytes(setup)
    return chosen


def in_one_process(options: dict[str, Any]) -> bool:
    """Returns whether the scheduler and the model will both run in the process that asks."""
    is_own = options.get("distributed_executor_backend") in (None, "uni")
    return is_own and not _is_parallel(options) and not vllm.envs.VLLM_ENABLE_V1_MULTIPROCESSING


def _is_parallel(options: dict[str, Any]) -> bool:
    return any(size != 1 for name, size in options.items() if name.endswith("_parallel_size"))


def sizes_the_cache(options: dict[str, Any]) -> bool:
    """Returns whether the user has chosen how much memory the KV cache gets."""
    return bool(_CACHE_OPTIONS & set(options) or os.getenv("VLLM_CPU_KVCACHE_SPACE"))


def check_options(options: dict[str, Any]) -> None:
    """Raises for an option that vLLM does not have, or would drop in silence."""
    valid = {field.name for field in dataclasses.fields(vllm.EngineArgs)}
    valid |= set(inspect.signature(vllm.LLM).parameters) - {"kwargs"}
    check_names(options, valid - {"model"})
    _check_nested(options, "")


def _check_nested(options: dict[str, Any], prefix: str) -> None:
    """LLM() drops unknown keys of compilation_config and its like without a word."""
    classes = {name.lower(): value for name, value in vars(vllm.config).items()}
    for name, value in options.items():
        config = classes.get(name.replace("_", ""))
        if isinstance(value, dict) and dataclasses.is_dataclass(config):
            fields = (field.name for field in dataclasses.fields(config) if field.init)
            check_names(value, fields, f"{prefix}{name}.")
            _check_nested(value, f"{prefix}{name}.")


def _context_for(setup: Setup) -> int:
    """A little over the longest request: vLLM stops drafting near the end of its context."""
    limit = model_config(setup.model).get("max_position_embeddings", 0)
    return max(setup.longest_request, min(limit, setup.longest_request + _CPU_BLOCK))


def _cpu_cache_bytes(setup: Setup) -> int:
    """Room for the whole workload at once. Left alone, vLLM claims most of the machine."""
    config = model_config(setup.model)

    def first(*keys: str) -> int:
        return next((int(config[key]) for key in keys if config.get(key)), 0)

    heads = first("num_attention_heads", "n_head") or 1
    width = first("head_dim") or first("hidden_size", "n_embd") // heads
    layers = first("num_hidden_layers", "n_layer")
    per_token = 2 * layers * (first("num_key_value_heads") or heads) * width * 4
    tokens = setup.total_tokens + (setup.num_requests + 4) * _CPU_BLOCK
    fair_share = cache_share("cpu", setup.engines_loaded)
    return min(max(per_token * tokens, 256 * _MIB), fair_share) if per_token else fair_share
