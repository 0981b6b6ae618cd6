"""Our plug-ins, in a vLLM whose environment need not have abreast."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from ..engine import BadOption

_LOOKAHEAD_OPTIONS = ("branch_length", "stop_words", "max_trie_nodes")


def in_vllms_terms(options: dict[str, Any]) -> dict[str, Any]:
    """Translates `speculative_config`: false is off, and lookahead is our plug-in."""
    options = dict(options)
    config = options.pop("speculative_config", None)
    if not (isinstance(config, dict) and config.get("method") == "lookahead"):
        return options | ({"speculative_config": config} if config else {})
    config = dict(config)
    if config.pop("decoding_mode", "one") != "one":
        raise BadOption("vLLM verifies one branch only; leave out speculative_config.decoding_mode")
    lookahead = {name: config.pop(name) for name in _LOOKAHEAD_OPTIONS if name in config}
    longest = min(config.pop("decoding_length", 63), lookahead.get("branch_length", 12))
    _make_abreast_importable()
    from abreast.vllm_plugin import lookahead_config

    method = lookahead_config.register()
    return options | {
        "speculative_config": {"num_speculative_tokens": longest, **config, **method},
        "additional_config": options.get("additional_config", {}) | {"lookahead": lookahead},
    }


def register_llamagen() -> None:
    """Registers it as a class: vLLM could not import it by name in its subprocess."""
    _make_abreast_importable()
    from abreast.vllm_plugin import llamagen, llamagen_config

    llamagen_config.register(llamagen.LlamaGenForImageGeneration)


def _make_abreast_importable() -> None:
    """This package alone, and not the harness's environment around it."""
    source = Path(__file__).parents[2] / "__init__.py"
    if "abreast" not in sys.modules and importlib.util.find_spec("abreast") is None:
        spec = importlib.util.spec_from_file_location("abreast", source)
        assert spec is not None
        sys.modules["abreast"] = importlib.util.module_from_spec(spec)
