"""The settings that abreast chooses for vLLM, as an engine or as a server. It imports no vLLM."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..device import GPU_SHARE, cache_share, choose_dtype, model_config
from ..engine import Setup
from ..kinds.parts import of_vllm
from ..twins import DRAFTER

_MIB = 1024**2
_CPU_BLOCK = 128  # tokens in a KV block
_FOR_A_TEMPLATE = 512  # tokens, as a chat adds them to a prompt
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM takes
_CACHE_OPTIONS = {"kv_cache_memory_bytes", "gpu_memory_utilization"}


def defaults(setup: Setup, device: str, options: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that abreast chooses. docs/targets.md gives the reasons."""
    context = _context_for(setup, options)
    chosen = {
        "dtype": choose_dtype(device, setup.model),
        # The whole context of the model may not fit in the cache.
        "max_model_len": context,
        "enable_prefix_caching": setup.prefix_caching,
        "seed": setup.seed,
    }
    if setup.most_logprobs > Setup.most_logprobs:
        chosen["max_logprobs"] = setup.most_logprobs
    chosen |= of_vllm(setup.kind).settings(setup, context) if setup.kind else {}
    chosen |= _for_loras(setup) if setup.loras else {}
    chosen |= {"limit_mm_per_prompt": {"image": setup.most_images}} if setup.most_images else {}
    if not any(Path(setup.model).glob("tokenizer*")):
        chosen["skip_tokenizer_init"] = True
    if device != "cpu":
        return chosen | {"gpu_memory_utilization": round(GPU_SHARE / setup.engines_loaded, 3)}
    chosen["enforce_eager"] = True  # compiling takes minutes and needs a C++ compiler
    if not is_parallel(options):
        chosen["distributed_executor_backend"] = "uni"
    if not sizes_the_cache(options):
        chosen["kv_cache_memory_bytes"] = _cpu_cache_bytes(setup)
    return chosen


def server_defaults(setup: Setup, device: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Returns those of the engine, bar what a deployment would leave to vLLM."""
    longest = _within_the_cache(2 * setup.longest_request + _FOR_A_TEMPLATE, setup, flags)
    longest = min(longest, model_config(setup.model).get("max_position_embeddings", longest))
    asked = flags.get("max_model_len")  # the cache must hold one request of that
    total = max(setup.total_tokens, asked if isinstance(asked, int) else longest)
    chosen = defaults(replace(setup, longest_request=longest, total_tokens=total), device, flags)
    del chosen["enable_prefix_caching"]  # a salt keeps the cache cold
    if setup.loras:
        chosen["lora_modules"] = [{"name": lora.name, "path": lora.folder} for lora in setup.loras]
    if device != "cpu":
        del chosen["dtype"]
    return chosen | ({"enable_sleep_mode": True} if setup.sleeps else {})


def with_own_drafter(settings: dict[str, Any], folder: str) -> dict[str, Any]:
    """Returns them with the path of a twin's drafter in the place of its name."""
    config, own = settings.get("speculative_config"), Path(folder, DRAFTER)
    if isinstance(config, dict) and config.get("model") == DRAFTER and own.is_dir():
        return settings | {"speculative_config": config | {"model": str(own)}}
    return settings


def keep_float32(settings: dict[str, Any]) -> None:
    """On a GPU, Triton's products would round float32 to 10 bits, and checks would blame vLLM."""
    if settings.get("dtype") in ("float32", "float"):
        os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")


def is_parallel(options: dict[str, Any]) -> bool:
    """Returns whether the model is spread over several workers."""
    return any(size != 1 for name, size in options.items() if name.endswith("_parallel_size"))


def sizes_the_cache(options: dict[str, Any]) -> bool:
    """Returns whether the user has chosen how much memory the KV cache gets."""
    return bool(_CACHE_OPTIONS & set(options) or os.getenv("VLLM_CPU_KVCACHE_SPACE"))


def _for_loras(setup: Setup) -> dict[str, Any]:
    """A slot for each adapter, as wide as the widest."""
    rank = max(lora.rank for lora in setup.loras)
    width = next((each for each in _LORA_RANKS if each >= rank), rank)
    return {"enable_lora": True, "max_loras": len(setup.loras), "max_lora_rank": width}


def _context_for(setup: Setup, options: dict[str, Any]) -> int:
    """A little over the longest request: vLLM stops drafting near the end of its context."""
    limit = model_config(setup.model).get("max_position_embeddings", 0)
    return _within_the_cache(min(limit, setup.longest_request + _CPU_BLOCK), setup, options)


def _within_the_cache(context: int, setup: Setup, options: dict[str, Any]) -> int:
    """vLLM does not start unless its blocks, bar one, hold a whole context."""
    blocks, size = options.get("num_gpu_blocks_override"), options.get("block_size")
    if isinstance(blocks, int) and isinstance(size, int):
        context = min(context, (blocks - 1) * size)
    return max(setup.longest_request, context)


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
