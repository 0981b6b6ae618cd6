"""A model's layers: their boundaries, at which a long step can end a turn, and their outputs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

Sketch = tuple[str, list[float]]  # a module's name, and a few numbers that stand for its output
_DIRECTIONS, _LARGE = 4, 1e9


def layers_of(model: torch.nn.Module) -> list[torch.nn.Module]:
    """Returns the longest list of modules in a model, which is its stack of layers."""
    lists = (list(each) for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    return max(lists, key=len, default=[])


@contextmanager
def before_modules(layers: list[torch.nn.Module], call: Callable[[], None]) -> Iterator[None]:
    """Meanwhile, calls before each of these modules runs. They must not be compiled."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_: call()))
        yield


@contextmanager
def before_items(model: Any, call: Callable[[], None]) -> Iterator[None]:
    """Meanwhile, calls before each pass of a loop over the plain list `model.layers`."""

    class Calling(list[Any]):
        def __iter__(self) -> Iterator[Any]:
            for layer in super().__iter__():
                call()
                yield layer

    layers, model.layers = model.layers, Calling(model.layers)
    try:
        yield
    finally:
        model.layers = layers


@contextmanager
def sketching(model: torch.nn.Module) -> Iterator[list[Sketch]]:
    """Meanwhile, lists each call of a module as it returns, and so the innermost first."""
    sketches: list[Sketch] = []

    def note(name: str, module: torch.nn.Module, _: object, output: object) -> None:
        parts = output if isinstance(output, tuple | list) else [output]
        tensors = (t for t in parts if isinstance(t, torch.Tensor) and t.is_floating_point())
        if own := [each for tensor in tensors for each in _projected(tensor)]:
            sketches.append((f"{name or 'the model'} ({type(module).__name__})", own))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        yield sketches


def _projected(tensor: torch.Tensor) -> list[float]:
    """Random directions keep the distance between two tensors, roughly."""
    numbers = tensor.detach().flatten().cpu().double().nan_to_num(_LARGE, _LARGE, -_LARGE)
    directions = torch.randn(_DIRECTIONS, len(numbers), generator=torch.Generator().manual_seed(0))
    return list((directions.double() @ numbers).tolist())
