"""What adapters share: options that make an engine chunk, preempt, cache and speculate, under
vLLM's names, and counting its drafts.
"""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

CHUNK = 24  # tokens; not a multiple of a block
_NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 4,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}

Variations = dict[str, dict[str, Any]]


def like_vllm(settings: dict[str, Any], longest_request: int, block_size: int) -> Variations:
    """Returns the variations of an engine that takes vLLM's options."""

    def cache_for(requests: int) -> dict[str, Any]:
        blocks = requests * -(-longest_request // block_size) + 2
        return {
            "block_size": block_size,
            "num_gpu_blocks_override": blocks,
            "max_model_len": longest_request,
        }

    chunks = {"enable_chunked_prefill": True, "max_num_batched_tokens": CHUNK, "max_num_seqs": 8}
    return {
        "chunks": chunks,
        "preemption": cache_for(1) | {"enable_prefix_caching": False},
        "prefix-cache": cache_for(3) | {"enable_prefix_caching": True},
        **speculation(settings, "speculative_config", _NGRAM),
    }


def speculation(settings: dict[str, Any], option: str, value: object) -> Variations:
    """Returns the variation that switches speculation on, or off if the target has it."""
    if settings.get(option):
        return {"speculating": {}, "no-speculation": {option: False}}
    return {"speculation": {option: value}}


def count_draft(counters: Counter[str], drafted: int, accepted: int) -> None:
    if drafted:
        counters.update(drafts=1, draft_tokens=drafted, accepted_tokens=accepted)
        counters.update(f"accepted_at_{place}" for place in range(1, accepted + 1))


def timed(propose: Callable[..., Any], counters: Counter[str]) -> Callable[..., Any]:
    def timing(*arguments: Any, **named: Any) -> Any:
        began = time.perf_counter_ns()
        drafts = propose(*arguments, **named)
        counters["proposer_us"] += (time.perf_counter_ns() - began) // 1000
        return drafts

    return timing
