"""Makes Lookahead known to vLLM. Where abreast is installed, an entry point calls `register`."""

from functools import cache


@cache
def register() -> dict[str, str]:
    """Returns the keys of `speculative_config` that choose Lookahead in this release."""
    try:
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method
    except ImportError:  # before 0.34, where a custom class brings back the V1 model runner
        return {"method": "custom_class", "model": f"{__package__}.lookahead.LookaheadProposer"}
    register_speculative_method("lookahead", f"{__package__}.speculator.LookaheadConfig")
    return {"method": "lookahead"}
