"""Checking a suite's values, and expanding its matrix into cases."""

import difflib
import itertools
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from abreast.errors import BadInput, one_line, suggest
from abreast.suite.sampling import OPEN_TABLES
from abreast.suite.settings import RUN_WIDE_KEYS, Settings
from abreast.system.dotted import flatten, is_json, nest

MAX_CASES = 1000


@dataclass(frozen=True)
class Case:
    name: str
    settings: Settings
    is_main: bool = True  # False for a scenario that is not the first


def check_axes(axes: Mapping[str, Any], source: str) -> None:
    """Raises BadInput unless each axis lists distinct, valid values of a key that may vary."""
    for key, choices in axes.items():
        if not isinstance(choices, list) or not choices:
            raise BadInput(f"{source}: matrix.{key} should list its values, such as [1, 8].")
        if len(choices) > MAX_CASES:
            raise BadInput(f"{source}: matrix.{key} has over {MAX_CASES} values; split the suite.")
        for choice in choices:
            keys = settings_of(key, choice)
            validate(keys, f"{source} [matrix]")
            if run_wide := keys.keys() & set(RUN_WIDE_KEYS):
                raise BadInput(
                    f"{source}: {min(run_wide)} holds for the whole run; move it out of [matrix]."
                )
        if len(set(map(_show, choices))) < len(choices):
            raise BadInput(f"{source}: matrix.{key} lists a value twice; remove one.")


def expand(
    values: Mapping[str, Any],
    axes: Mapping[str, list[Any]],
    source: str,
    overridden: Collection[str] = (),
) -> list[Case]:
    """Returns a case for each combination of the axes' values; the last varies fastest."""
    if (count := math.prod(map(len, axes.values()))) > MAX_CASES:
        raise BadInput(
            f"{source}: the matrix has {count:,} cases, over the limit of {MAX_CASES:,}; "
            "split the suite."
        )
    labels = [key.split(".")[-1] for key in axes]
    if len(set(labels)) < len(labels):
        labels = list(axes)
    cases = []
    for cell in itertools.product(*axes.values()):
        name = ",".join(f"{label}={_show(v)}" for label, v in zip(labels, cell, strict=True))
        keys = dict(values)
        for key, choice in zip(axes, cell, strict=True):
            keys |= {k: v for k, v in settings_of(key, choice).items() if k not in overridden}
        settings = validate(keys, source)
        if conflict := settings.conflict():
            raise BadInput(f"{source}{name and f', in the case {name}'}: {conflict}.")
        cases.append(Case(name or "default", settings))
    return cases


def named(axis: str, choices: list[Any], name: str, source: str) -> list[Any]:
    """Returns the one of an axis's tables that has this name."""
    names = list(map(_show, choices))
    if name not in names:
        raise BadInput(f"{source}: matrix.{axis} has no {name!r}; {suggest(name, names)}")
    return [choices[names.index(name)]]


def settings_of(key: str, choice: Any) -> dict[str, Any]:
    """Returns the keys that a choice on an axis sets. A table's `name` is only a label."""
    if not isinstance(choice, dict):
        return {key: choice}
    # An axis that is no key of a suite is only a label, and its tables have whole keys.
    prefix = f"{key}." if key.partition(".")[0] in Settings.model_fields else ""
    return flatten({name: value for name, value in choice.items() if name != "name"}, prefix)


def _show(value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        return str(value["name"])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def validate(values: Mapping[str, Any], source: str) -> Settings:
    """Returns dotted keys as settings. Raises BadInput that names their `source`."""
    for key, value in flatten(values).items():
        if not is_json(value):
            raise BadInput(f"{source}: {key} is read as a date; put the value in quotes.")
        if (
            not key.startswith(("options.", "waivers.", *OPEN_TABLES))
            and key not in _KEYS | _TABLES
        ):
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
        elif error["type"] in ("model_type", "dataclass_exact_type"):
            problem = f"should be a table; put its keys under [{key}]"
        else:
            problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        sentence = f"{source}: {key} = {one_line(repr(error['input']), 60)} {problem}"
        raise BadInput(sentence if sentence[-1] in ".?" else sentence + ".") from None


def _keys() -> set[str]:
    tables = Settings().model_dump().items()
    return set(flatten({key: table or None for key, table in tables}))


_KEYS = _keys()
_TABLES = {key.partition(".")[0] for key in _KEYS if "." in key}


def _suggest_key(key: str) -> str:
    first, _, rest = key.partition(".")
    tables = {"matrix", "cuda", "compare", "emulated", "options", "scenarios", "setups"} - {first}
    if rest and (table := difflib.get_close_matches(first, tables, n=1, cutoff=0.7)):
        return f"did you mean '{table[0]}.{rest}'?"
    # The right name under the wrong table is the commonest slip, and far off by spelling.
    if misplaced := [valid for valid in _KEYS if valid.split(".")[-1] == key.split(".")[-1]]:
        return f"did you mean {min(misplaced, key=len)!r}?"
    siblings = [valid for valid in _KEYS if valid.startswith(f"{first}.")]
    return suggest(key, siblings or _KEYS)
