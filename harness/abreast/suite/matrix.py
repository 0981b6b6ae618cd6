"""Expanding a suite's matrix into cases."""

import itertools
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from abreast.errors import BadInput, suggest
from abreast.suite.settings import RUN_WIDE_KEYS, Settings
from abreast.suite.validate import validate
from abreast.system.dotted import flatten

MAX_CASES = 1000


@dataclass(frozen=True)
class Case:
    name: str
    settings: Settings


def check_axes(axes: Mapping[str, Any], source: str) -> None:
    for key, choices in axes.items():
        if not isinstance(choices, list) or not choices:
            raise BadInput(f"{source}: matrix.{key} should list its values, such as [1, 8].")
        if len(choices) > MAX_CASES:
            raise BadInput(f"{source}: matrix.{key} has over {MAX_CASES} values; split the suite.")
        for choice in choices:
            own = settings_of(key, choice)
            validate(own, f"{source} [matrix]")
            if run_wide := own.keys() & set(RUN_WIDE_KEYS):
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
    """One case for each combination of the axes' values; the last axis varies fastest."""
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
        own = dict(values)
        for key, choice in zip(axes, cell, strict=True):
            own |= {k: v for k, v in settings_of(key, choice).items() if k not in overridden}
        settings = validate(own, source)
        if conflict := settings.conflict():
            raise BadInput(f"{source}{name and f', in the case {name}'}: {conflict}.")
        cases.append(Case(name or "default", settings))
    return cases


def named(axis: str, choices: list[Any], name: str, source: str) -> list[Any]:
    """The one of an axis's tables that has this name."""
    names = list(map(_show, choices))
    if name not in names:
        raise BadInput(f"{source}: matrix.{axis} has no {name!r}; {suggest(name, names)}")
    return [choices[names.index(name)]]


def settings_of(key: str, choice: Any) -> dict[str, Any]:
    """A table sets several keys together, and its `name` only labels the case."""
    if not isinstance(choice, dict):
        return {key: choice}
    # An axis that is no key of a suite is only a label, and its tables have whole keys.
    prefix = f"{key}." if key.partition(".")[0] in Settings.model_fields else ""
    return flatten({name: value for name, value in choice.items() if name != "name"}, prefix)


def _show(value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        return str(value["name"])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
