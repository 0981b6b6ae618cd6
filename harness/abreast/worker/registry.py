"""Which engines exist, and loading their adapters."""

import importlib
import importlib.util
from importlib.metadata import entry_points

from .engine import Engine, UnknownName

ENTRY_POINTS = "abreast.engines"
# An engine's name is also that of the package it needs.
ADAPTERS = {"vllm": "VllmEngine", "transformers": "TransformersEngine"}


def engine_names() -> list[str]:
    return sorted({*ADAPTERS, *entry_points(group=ENTRY_POINTS).names})


def is_installed(name: str) -> bool:
    if name not in ADAPTERS:
        return name in engine_names()
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None  # a bare folder of that name has none


def load_adapter(name: str) -> type[Engine]:
    adapter: type[Engine]
    if name in ADAPTERS:
        module = importlib.import_module(f".adapters.{name}", __package__)
        adapter = getattr(module, ADAPTERS[name])
    elif name in engine_names():
        adapter = entry_points(group=ENTRY_POINTS)[name].load()
    else:
        raise UnknownName("engine", name, engine_names())
    return adapter
