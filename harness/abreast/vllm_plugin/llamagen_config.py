"""Makes LlamaGen known to vLLM. Where abreast is installed, an entry point calls `register`."""

from typing import Any

import transformers
import vllm

ARCHITECTURE = "LlamaGenForImageGeneration"
# Those of vLLM's CPU kernels, which its GPU kernels take too.
_HEAD_SIZES = (32, 64, 80, 96, 112, 128, 160, 192, 224, 256, 512)


class LlamaGenConfig(transformers.PretrainedConfig):  # type: ignore[misc]
    model_type = "llamagen"

    def __init__(self, **config: Any) -> None:
        size = config.get("head_dim", 0)
        config["head_dim"] = next((known for known in _HEAD_SIZES if known >= size), size)
        super().__init__(**config)


def register(model: object = f"abreast.vllm_plugin.llamagen:{ARCHITECTURE}") -> None:
    """Registers the model with vLLM: as a class, or by name, to be imported when used."""
    transformers.AutoConfig.register(LlamaGenConfig.model_type, LlamaGenConfig, exist_ok=True)
    vllm.ModelRegistry.register_model(ARCHITECTURE, model)
