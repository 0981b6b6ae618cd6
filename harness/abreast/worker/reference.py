"""The reference model: a plain forward pass over given tokens (teacher forcing)."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from .device import model_config, settle_math_kernels
from .llamagen.model import LlamaGen

_TOKENS_AT_ONCE = 1024

Scored = tuple[list[int], int]  # tokens, and how many at their end are to be predicted


def import_libraries(folder: str) -> None:
    """Does the slow part of a start that takes neither memory nor a device."""
    if model_config(folder).get("model_type") != "llamagen":
        importlib.import_module("transformers.models.auto.modeling_auto")
        importlib.import_module("transformers.modeling_utils")


def write_logits(folder: str, device: str, dtype: str, texts: list[Scored], path: str) -> int:
    """Writes a float32 row for each predicted token, in order, and returns its length."""
    model = _load(folder, device, dtype)
    with Path(path).open("wb") as file, torch.inference_mode():
        for batch in _batches(texts):
            # Padding on the right needs no mask, and moves no position.
            width = max(len(tokens) for tokens, _ in batch) - 1
            ids = [(tokens[:-1] + [0] * width)[:width] for tokens, _ in batch]
            keep = width - min(len(tokens) - count - 1 for tokens, count in batch)
            logits = model(torch.tensor(ids, device=device), keep)
            for rows, (tokens, count) in zip(logits, batch, strict=True):
                end = len(rows) - (width - (len(tokens) - 1))
                rows[end - count : end].float().cpu().numpy().tofile(file)
    return int(logits.shape[-1])


def _batches(texts: list[Scored]) -> Iterator[list[Scored]]:
    batch: list[Scored] = []
    for text in texts:
        lengths = [len(tokens) for tokens, _ in (*batch, text)]
        padded = max(lengths) * len(lengths)
        if batch and padded > min(_TOKENS_AT_ONCE, 1.25 * sum(lengths)):
            yield batch
            batch = []
        batch.append(text)
    yield batch


@lru_cache(maxsize=1)
def _load(folder: str, device: str, dtype: str) -> Callable[[Tensor, int], Tensor]:
    """From ids, to the logits of at least so many last positions."""
    _load.cache_clear()  # before the next one takes its room
    settle_math_kernels()
    if model_config(folder).get("model_type") == "llamagen":
        image_model = LlamaGen(folder, device, dtype, cast_on_use=True)
        return lambda ids, _: image_model.guided_logits(ids)

    import transformers

    transformers.logging.disable_progress_bar()
    # The grouped products that experts use by default do not take float64.
    plain = {"dtype": dtype, "experts_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **plain).to(device).eval()
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        return lambda ids, keep: model(ids, use_cache=False, logits_to_keep=keep).logits
    return lambda ids, _: model(ids, use_cache=False).logits
