"""The boundaries between a model's layers, at which a long step can end a turn."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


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
