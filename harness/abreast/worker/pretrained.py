"""Loading a checkpoint that generates text with transformers."""

from typing import Any


def language_model(folder: str, **loading: Any) -> Any:
    """Returns a causal language model, or a vision-language one."""
    import transformers

    trusted = {"trust_remote_code": bool(loading.get("trust_remote_code"))}  # or it would ask
    config = transformers.AutoConfig.from_pretrained(folder, **trusted)
    sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    # On a GPU, recent versions would fetch binaries from the hub, and fail offline.
    return kind.from_pretrained(folder, **{"use_kernels": False} | loading | trusted)
