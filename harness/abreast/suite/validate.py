"""Turning a mistake in a suite into a sentence with its source, its key and the fix."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from abreast.errors import BadInput, one_line, suggest
from abreast.suite.settings import Settings
from abreast.system.dotted import flatten, is_json, nest


def validate(values: Mapping[str, Any], source: str) -> Settings:
    """Check settings given under dotted keys. `source` says where the user wrote them."""
    for key, value in flatten(values).items():
        if not is_json(value):
            raise BadInput(f"{source}: {key} is read as a date; put the value in quotes.")
        if not key.startswith(("options.", "waivers.")) and key not in _KEYS | _TABLES:
            raise BadInput(f"{source}: unknown key {key!r}; {_suggest_key(key)}")
    try:
        return Settings.model_validate(nest(values))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        parts = [part for part in error["loc"] if isinstance(part, str)]
        key = ".".join(parts if parts[0] == "options" else parts[:2])  # a union adds its member
        if key.startswith("options"):
            problem = "should be in an engine's table, such as [options.vllm]"
        elif key.startswith("waivers"):
            problem = 'should be under [waivers], with a reason: beam-search = "why"'
        elif error["type"] == "model_type":
            problem = f"should be a table; put its keys under [{key}]"
        else:
            problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        sentence = f"{source}: {key} = {one_line(repr(error['input']), 60)} {problem}"
        raise BadInput(sentence if sentence[-1] in ".?" else sentence + ".") from None


def _keys(table: type[BaseModel], prefix: str = "") -> set[str]:
    keys = set()
    for name, field in table.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys |= _keys(type(field.default), f"{prefix}{name}.")
        else:
            keys.add(prefix + name)
    return keys


_KEYS = _keys(Settings)
_TABLES = {key.partition(".")[0] for key in _KEYS if "." in key}


def _suggest_key(key: str) -> str:
    first, _, rest = key.partition(".")
    tables = {"matrix", "cuda", "compare", "options"} - {first}
    if rest and (table := difflib.get_close_matches(first, tables, n=1, cutoff=0.7)):
        return f"did you mean '{table[0]}.{rest}'?"
    # The right name under the wrong table is the commonest slip, and far off by spelling.
    if misplaced := [valid for valid in _KEYS if valid.split(".")[-1] == key.split(".")[-1]]:
        return f"did you mean {min(misplaced, key=len)!r}?"
    siblings = [valid for valid in _KEYS if valid.startswith(f"{first}.")]
    return suggest(key, siblings or _KEYS)
