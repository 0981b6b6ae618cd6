"""Random weights under which a fault shows. None is at the value at which it would do nothing."""

import zlib
from typing import Any

import torch
from torch import Tensor

_SPREAD = 2.5  # of the logits: the likeliest of 512 tokens then has a chance of about one in four
_NUDGE = 0.25  # of gains and biases, from where transformers starts them
_OUTWEIGHING = 4  # an embedding of this size outweighs what the layers add
_FAINT = 1e-3
_MOST_EXPERTS = 16  # a matrix with no more rows is taken for a router's


def randomise(model: Any) -> None:
    """Gives each weight values that depend on its name, and spreads the logits."""
    neutral = {name: weight.clone() for name, weight in model.state_dict().items()}
    ends = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            is_an_end = any(weight.data_ptr() == end.data_ptr() for end in ends)
            weight.copy_(_drawn(name, neutral[name]) * (_SPREAD if is_an_end else 1))
    if name := _last_gain(model):
        _spread_logits(model, model.get_parameter(name), offset=1 - neutral[name].mean().round())
    for weight in model.state_dict().values():  # so that no precision changes the model itself
        weight.copy_(weight.bfloat16() if weight.is_floating_point() else weight)


def _noise(name: str, like: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    return torch.randn(like.shape, generator=generator)


def _drawn(name: str, neutral: Tensor) -> Tensor:
    noise = _noise(name, neutral)
    if neutral.dim() < 2 or "bias" in name or "norm" in name or name.endswith("A_log"):
        return neutral + _NUDGE * noise
    if neutral.dim() == 2 and len(neutral) <= _MOST_EXPERTS:  # so that some get far more tokens
        noise *= torch.linspace(0.5, 2, len(neutral))[:, None]
    return noise / neutral.shape[-1] ** 0.5


def _logits(model: Any) -> Tensor:
    return model(input_ids=torch.arange(2, 34)[None], use_cache=False).logits


def _last_gain(model: Any) -> str | None:
    """Returns the name of the weight of the norm that runs last, if it has one."""
    names, width = list[str](), model.get_output_embeddings().weight.shape[1:]
    hooks = [
        module.register_forward_hook(lambda *_, name=name: names.append(f"{name}.weight"))
        for name, module in model.named_modules()
        if getattr(getattr(module, "weight", None), "shape", None) == width
    ]
    _logits(model)
    for hook in hooks:
        hook.remove()
    return names[-1] if names else None


def _spread_logits(model: Any, weight: Tensor, offset: Tensor) -> None:
    """Some norms add an `offset` to their weight.

    Under a head that is tied to the embedding, a token would give itself all the probability,
    unless the gains have random signs.
    """
    gain = (weight + offset) * _noise("signs", weight).sign()
    weight.copy_(gain - offset)
    weight.copy_(gain * _SPREAD / _logits(model).std() - offset)


def make_cyclic(model: Any, before: Tensor, lead: float, vectors: Tensor | None = None) -> None:
    """Makes each token the likeliest after the one that is `before` it, with about this logit.

    Under a head that is tied to the embedding, each token follows itself. The embedding is made
    of `vectors`, or else of noise.
    """
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    noise = _noise("embedding", embedding) if vectors is None else vectors
    width = embedding.shape[1]
    head.copy_(noise[before] * lead / width)
    embedding.copy_(noise * _OUTWEIGHING)
    if name := _last_gain(model):
        weight = model.get_parameter(name)
        offset = 1 - weight.mean().round()
        # From far below any cap on the logits, where they still grow with the gain.
        weight.copy_(_FAINT - offset)
        weight.copy_(_FAINT * lead / _logits(model).amax(-1).mean() - offset)
