"""The reference model: a plain forward pass over given tokens (teacher forcing)."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .device import choose_device, model_config, settle_math_kernels
from .engine import Lora
from .images import processed, processor_of
from .kinds import payload_of
from .kinds.parts import of_transformers
from .llamagen.model import LlamaGen
from .loras import Adapted
from .pretrained import language_model
from .scored import Scored

_TOKENS_AT_ONCE = 1024

# From the padded ids of a batch and a count, to the logits of at least so many last positions.
_Model = Callable[[Tensor, int, list[Scored]], Tensor]


def import_libraries(folder: str) -> None:
    """Does the slow part of a start that takes neither memory nor a device."""
    if model_config(folder).get("model_type") != "llamagen":
        importlib.import_module("transformers.models.auto.modeling_auto")
        importlib.import_module("transformers.modeling_utils")


def write_logits(
    folder: str,
    device: str,
    dtype: str,
    trusted: bool,
    loras: list[Any],
    texts: list[Any],
    path: str,
) -> int:
    """Writes a float32 row for each predicted token, in order, and returns its length.

    The device "auto" spreads the model over every GPU, and then the processor's memory.
    """
    model = _load(folder, device, dtype, trusted, tuple(Lora(*each) for each in loras))
    with Path(path).open("wb") as file, torch.inference_mode(), _WideProducts():
        for batch in _batches([Scored(*each) for each in texts]):
            # Padding on the right needs no mask, and moves no position.
            width = max(len(text.tokens) for text in batch) - 1
            ids = [[*text.tokens[:-1], *[0] * width][:width] for text in batch]
            keep = width - min(len(text.tokens) - text.predicted - 1 for text in batch)
            logits = model(torch.tensor(ids), keep, batch)
            for rows, (tokens, count, *_) in zip(logits, batch, strict=True):
                end = len(rows) - (width - (len(tokens) - 1))
                rows[end - count : end].float().cpu().numpy().tofile(file)
    return int(logits.shape[-1])


def answers(
    folder: str,
    device: str,
    dtype: str,
    trusted: bool,
    kind: str,
    terms: dict[str, Any],
    asked: list[Any],
) -> list[Any]:
    """Returns whatever this kind's reference makes of each payload."""
    settle_math_kernels()
    device, part = choose_device({}) if device == "auto" else device, of_transformers(kind)
    loaded = part.load(folder, terms, device, dtype=dtype, trust_remote_code=trusted)
    with torch.inference_mode(), _WideProducts():
        return list(part.reference(loaded, list(map(payload_of, asked))))


def _batches(texts: list[Scored]) -> Iterator[list[Scored]]:
    batch: list[Scored] = []
    for text in texts:
        lengths = [len(each.tokens) for each in (*batch, text)]
        is_full = max(lengths) * len(lengths) > min(_TOKENS_AT_ONCE, 1.25 * sum(lengths))
        if batch and (
            is_full or text.lora != batch[0].lora or text.image_chat or batch[0].image_chat
        ):
            yield batch
            batch = []
        batch.append(text)
    yield batch


@lru_cache(maxsize=1)
def _load(folder: str, device: str, dtype: str, trusted: bool, loras: tuple[Lora, ...]) -> _Model:
    _load.cache_clear()  # before the next one takes its room
    settle_math_kernels()
    if model_config(folder).get("model_type") == "llamagen":
        device = choose_device({}) if device == "auto" else device
        image_model = LlamaGen(folder, device, dtype, cast_on_use=True)
        return lambda ids, *_: image_model.guided_logits(ids.to(device))

    import transformers

    transformers.logging.disable_progress_bar()
    # The grouped products that experts use by default do not take float64.
    plain = {"dtype": dtype, "experts_implementation": "eager"}
    model = language_model(folder, trust_remote_code=trusted, device_map=device, **plain).eval()
    keeps = "logits_to_keep" in inspect.signature(model.forward).parameters
    adapted, processor = Adapted(model, loras), cache(partial(processor_of, folder, trusted))

    def logits(ids: Tensor, keep: int, batch: list[Scored]) -> Tensor:
        adapted.use(batch[0].lora)
        last: dict[str, Any] = {"logits_to_keep": keep} if keeps else {}
        if getattr(model.config, "prefix_lm", False):  # a prompt's tokens all see each other
            prompts = torch.tensor([len(text.tokens) - text.predicted for text in batch])
            is_prompt = torch.arange(ids.shape[1]) < prompts[:, None]
            last["token_type_ids"] = is_prompt.long().to(model.device)
        if image_chat := batch[0].image_chat:
            last |= _beside(
                processed(processor(), [image_chat]).to(model.device, dtype=model.dtype), ids
            )
        return model(input_ids=ids.to(model.device), use_cache=False, **last).logits

    return logits


def _beside(inputs: Any, ids: Tensor) -> dict[str, Any]:
    """Returns what a processor gives beside a prompt's ids, for these ids, which go on from it."""
    more = 0, ids.shape[1] - inputs["input_ids"].shape[1]
    return {
        name: torch.nn.functional.pad(value, more) if name.endswith("token_type_ids") else value
        for name, value in inputs.items()
        if name not in ("input_ids", "attention_mask")
    }


class _WideProducts(TorchFunctionMode):  # type: ignore[misc]
    """A 16-bit product sums in float32 anyhow, and most processors are far faster given that."""

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        if (
            function is not torch.nn.functional.linear
            or not given[0].is_cpu
            or given[0].itemsize > 2
        ):
            return function(*given, **named or {})
        wide = (each if each is None else each.float() for each in given)
        return function(*wide, **named or {}).to(given[0].dtype)
