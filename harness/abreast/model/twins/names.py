"""A twin's name, which says all there is to know of it: `twin:ARCHITECTURE+TRAIT+KEY=VALUE`."""

import json
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import tomli

from abreast.errors import ModelUnfit, suggest
from abreast.system.dotted import flatten

PREFIX = "twin:"
EACH = f"{PREFIX}each"  # as a suite's model: a case for each architecture of the engine
OPTION = "option."  # before a key that is an option of the engine
EMULATE = "emulate"  # an option of ours: a build for CPUs is lent Triton's interpreter
USUAL_WIDTH = 256
REFERENCE = "reference"  # the folder, inside a rewritten twin's, of the weights that it stands for
_PART = re.compile(r"[\w-]+|[A-Za-z_][\w.]*=[\w.-]+", re.ASCII)


@cache
def tables() -> dict[str, Any]:
    """Returns those of twins.toml."""
    return tomli.loads(Path(__file__).with_name("twins.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Twin:
    """An architecture, and how this twin of it differs from the plain one."""

    architecture: str
    parts: tuple[str, ...] = ()  # each is a trait, or KEY=VALUE

    @classmethod
    def parse(cls, name: str) -> "Twin":
        """Raises ModelUnfit for a name that is malformed or has an unknown trait."""
        architecture, *parts = name.removeprefix(PREFIX).split("+")
        if not (re.fullmatch(r"\w+", architecture, re.ASCII) and all(map(_PART.fullmatch, parts))):
            raise ModelUnfit(
                f"the model {name} is not the name of a twin; write it like "
                "twin:Qwen3ForCausalLM or twin:Qwen3ForCausalLM+yarn+attention_bias=true."
            )
        for part in (part for part in parts if "=" not in part and part not in tables()["traits"]):
            raise ModelUnfit(f"a twin has no trait {part!r}; {suggest(part, tables()['traits'])}")
        return cls(architecture, tuple(parts))

    def __str__(self) -> str:
        return PREFIX + "+".join([self.architecture, *self.parts])

    def but(self, *parts: str) -> "Twin":
        """Returns it with more traits or keys."""
        return replace(self, parts=tuple(dict.fromkeys([*self.parts, *parts])))

    @property
    def keys(self) -> dict[str, Any]:
        """The keys that it sets in its configuration, `width` among them."""
        given = {k: v for k, v in self._given.items() if not k.startswith(OPTION)}
        return {k: v for trait in self._traits for k, v in trait.get("config", {}).items()} | given

    @property
    def format(self) -> str | None:
        """The format in which its weights are quantised, if they are."""
        return next((trait["format"] for trait in self._traits if "format" in trait), None)

    @property
    def is_slow(self) -> bool:
        """Whether it takes a minute or so to start."""
        return any(trait.get("is_slow") for trait in self._traits)

    @property
    def is_emulated(self) -> bool:
        """Whether it runs a GPU's code on a CPU, so that its speed says nothing."""
        return any(EMULATE in each for t in self._traits for each in t.get("options", {}).values())

    def options_for(self, engine: str) -> dict[str, Any]:
        """Returns those that it is to be run with, under dotted names."""
        own = [trait.get("options", {}) for trait in self._traits]
        tables = (flatten(each.get(name, {})) for each in own for name in ("all", engine))
        given = {k.removeprefix(OPTION): v for k, v in self._given.items() if k.startswith(OPTION)}
        return {name: value for table in tables for name, value in table.items()} | given

    @property
    def _traits(self) -> list[dict[str, Any]]:
        return [tables()["traits"][part] for part in self.parts if "=" not in part]

    @property
    def _given(self) -> dict[str, Any]:
        pairs = (part.split("=") for part in self.parts if "=" in part)
        return {key: _value(text) for key, text in pairs}


def twin_named(model: str) -> Twin | None:
    """Returns the twin that a model's name stands for, if it does. Raises ModelUnfit."""
    return Twin.parse(model) if model.startswith(PREFIX) else None


def as_part(key: str, value: object) -> str | None:
    """Returns a key and its value as part of a name, or None if a name cannot hold them."""
    part = f"{key}={value if isinstance(value, str) else json.dumps(value)}"
    return part if _PART.fullmatch(part) else None


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
