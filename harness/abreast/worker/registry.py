"""Which engines exist, and loading their adapters."""

import importlib
import importlib.util
from importlib.metadata import entry_points
from typing import cast

from .engine import Engine, UnknownName

ENTRY_POINTS = "abreast.engines"
ADAPTERS = {
    "vllm": "VllmEngine",
    "transformers": "TransformersEngine",
    "builtin": "BuiltinEngine",
    "llamagen": "LlamaGenEngine",
    "openai": "OpenAiEngine",
}
_NEEDS = {"builtin": "torch", "llamagen": "torch", "openai": "httptools"}


def engine_names() -> list[str]:
    return sorted({*ADAPTERS, *entry_points(group=ENTRY_POINTS).names})


def is_installed(name: str) -> bool:
    if name not in ADAPTERS:
        return name in engine_names()
    spec = importlib.util.find_spec(_NEEDS.get(name, name))
    return spec is not None and spec.origin is not None  # a bare folder of that name has none


def load_adapter(name: str) -> type[Engine]:
    if name in ADAPTERS:
        # The built-in engine's adapter changes with it, so each version brings its own.
        package = "abreast.worker" if name == "builtin" else __package__
        module = importlib.import_module(f".adapters.{name}", package)
        return cast(type[Engine], getattr(module, ADAPTERS[name]))
    if name not in engine_names():
        raise UnknownName("engine", name, engine_names())
    return cast(type[Engine], entry_points(group=ENTRY_POINTS)[name].load())
