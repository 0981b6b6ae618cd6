"""Dotted keys and their values, as in `--set`, a matrix and a target's options."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

import tomli

from abreast.errors import BadInput

# Python's spellings: left as text, "False" would switch an engine's option on.
_PYTHON_WORDS = {"true": True, "false": False}
# A quoted string or one character: commas inside quotes do not end an option.
_PIECE = re.compile(r""""(?:\\.|[^"\\])*"|(?<=[=\[,{ ])'[^']*'|.""", re.S)


def parse_value(text: str) -> Any:
    """Reads a value as TOML, else as JSON (which vLLM's own flags take), else as text."""
    text = text.strip()
    if text.lower() in _PYTHON_WORDS:
        return _PYTHON_WORDS[text.lower()]
    with contextlib.suppress(ValueError, RecursionError):
        table = tomli.loads(f"value = {text}")
        tomli.loads(f"value = [{text}]")  # fails for 12#34, whose end would be taken for a comment
        return table["value"] if len(table) == 1 and is_json(table["value"]) else text
    with contextlib.suppress(ValueError, RecursionError):
        if text.startswith(("{", "[")):
            return json.loads(text)
    return text


def is_json(value: Any) -> bool:
    """Returns whether a value is free of TOML's dates and times, which no setting takes."""
    if isinstance(value, dict):
        return all(map(is_json, value.values()))
    if isinstance(value, list):
        return all(map(is_json, value))
    return value is None or isinstance(value, str | int | float)


def parse_assignment(text: str) -> tuple[str, Any]:
    """Reads KEY=VALUE. Raises BadInput for anything else."""
    key, equals, value = text.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise BadInput(f"{text!r} is not KEY=VALUE; write it like sampling.temperature=0.8.")
    return key.strip(), parse_value(value)


def split_at_commas(text: str) -> list[str]:
    """Returns the parts of a target. A comma in quotes or brackets belongs to its value."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        if piece == "," and depth <= 0:
            parts.append("")
            continue
        if len(parts) > 1:  # a path may hold any bracket
            depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        parts[-1] += piece
    return parts


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested tables as one, under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `flatten`. Where a value and a table claim one key, the later wins."""
    root: dict[str, Any] = {}
    for key, value in flatten(flat).items():
        *parents, last = key.split(".")
        table = root
        for parent in parents:
            if not isinstance(table.get(parent), dict):
                table[parent] = {}
            table = table[parent]
        table[last] = value
    return root
