"""The rules by which an architecture's configuration becomes its twin's."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

from abreast.model.twins.names import USUAL_WIDTH, Twin, tables
from abreast.worker.twins import MARK, SEEDED

Config = dict[str, Any]
_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers")
_TOKENS = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}  # as in the model `tiny`


def small_values(width: int = USUAL_WIDTH) -> Config:
    """Returns the value of each key that the rules know."""
    widths = tables()["widths"].items()
    scaled = {key: int(size) * width // USUAL_WIDTH for size, keys in widths for key in keys}
    return scaled | dict(tables()["values"])


def exceptions_for(name: str, width: int = USUAL_WIDTH) -> Config:
    """Returns the keys that the rules get wrong. A text such as "=256" grows with the width."""

    def resolved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: resolved(each) for key, each in value.items()}
        if isinstance(value, str) and value.startswith("="):
            return int(value[1:]) * width // USUAL_WIDTH
        return None if value == "null" else value

    own = dict(resolved(tables()["exceptions"].get(name, {})))
    return exceptions_for(own.pop("like"), width) | own if "like" in own else own


def seeded_config(twin: Twin) -> Config:
    """Returns that of an architecture which transformers lacks, and whose keys are not known."""
    keys = twin.keys
    width = keys.pop("width", USUAL_WIDTH)
    usual = small_values(width) | tables()["seeded"] | _TOKENS
    usual = {key: value for key, value in usual.items() if value != "null"}
    known = usual | exceptions_for(twin.architecture, width)
    return dict(known | keys | {"architectures": [twin.architecture], MARK: SEEDED})


def shrunk(kind: Any, keys: Mapping[str, Any], original: Mapping[str, Any] = {}) -> Any:
    """Returns a small configuration of this class of transformers', with these keys over it.

    It keeps whatever an `original` model's has besides sizes.
    """
    keys = dict(keys)
    width = keys.pop("width", USUAL_WIDTH)
    whole = kind(**copy.deepcopy(dict(original))).to_dict()
    depth = next((whole[key] for key in _DEPTHS if key in whole), None)
    by_layer = {k: v for k, v in whole.items() if isinstance(v, list) and len(v) == depth != 0}
    small = small_values(width)
    given = {key: value for key, value in original.items() if key not in by_layer}
    given |= {key: value for key, value in small.items() if whole.get(key) is not None}
    given |= {key: original.get(key) if original else token for key, token in _TOKENS.items()}
    if whole.get("kv_lora_rank"):  # kernels for MLA take only the heads that real models have
        given |= {"num_key_value_heads": small["num_attention_heads"]}
        given.pop("head_dim", None)
    given |= exceptions_for(kind.model_type, width) | ({} if original else {MARK: "stored"})
    rope_changes = keys.pop("rope_parameters", {})
    config = kind(**copy.deepcopy(given | keys))
    # A class works out its lists by layer, but in so few it may leave out a kind.
    for key, kinds in ((key, _distinct(each)) for key, each in by_layer.items()):
        own = getattr(config, key) or []
        if own and key not in given and not set(map(repr, kinds)) <= set(map(repr, own)):
            given[key] = list(itertools.islice(itertools.cycle(kinds), len(own)))
    if rope := getattr(config, "rope_parameters", None):
        given["rope_parameters"] = _with_own_bases(rope, rope_changes)
    return kind(**copy.deepcopy(given | keys))


def _distinct(values: list[Any]) -> list[Any]:
    """A list of the layers' own numbers has no kinds."""
    kinds = list({repr(value): value for value in values}.values())
    return kinds if len(kinds) <= tables()["values"]["num_hidden_layers"] else []


def _with_own_bases(rope: Config, changes: Config, factor: int = 1) -> Config:
    """Each kind of layer that has its own parameters gets another base."""
    if "rope_theta" in rope:
        return rope | {"rope_theta": tables()["values"]["rope_theta"] * factor} | changes
    return {
        name: _with_own_bases(each, changes, place) if isinstance(each, dict) else each
        for place, (name, each) in enumerate(rope.items(), 1)
    }
