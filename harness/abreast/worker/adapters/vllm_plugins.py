"""Our plug-ins, in a vLLM whose environment need not have abreast."""

import importlib
import importlib.util
import sys
from pathlib import Path


def make_abreast_importable() -> None:
    """This package alone, and not the harness's environment around it."""
    if "abreast" not in sys.modules and importlib.util.find_spec("abreast") is None:
        source = Path(__file__).parents[2] / "__init__.py"
        spec = importlib.util.spec_from_file_location("abreast", source)
        assert spec is not None
        sys.modules["abreast"] = importlib.util.module_from_spec(spec)


def register_llamagen() -> None:
    """As a class: vLLM looks into a model given by name from a process that cannot import it."""
    make_abreast_importable()
    from abreast.vllm_plugin import llamagen, llamagen_config

    llamagen_config.register(llamagen.LlamaGenForImageGeneration)
