"""Reading a suite file, and laying the command line's settings over it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli

from abreast.errors import BadInput, suggest
from abreast.suite.matrix import Case, check_axes, expand, named, settings_of, validate
from abreast.suite.recipe import is_recipe, read_recipe
from abreast.suite.scenarios import (
    names_a_workload,
    scenario_cases,
    take_scenarios,
    with_empty_scenarios,
)
from abreast.suite.settings import Settings
from abreast.system.dotted import flatten
from abreast.system.files import open_text
from abreast.system.paths import portable, shipped_suites, user_path
from abreast.system.sealing import sealed_settings

MAX_CHARACTERS = 1_000_000
COMMAND_LINE = "command line"
_SAME_OPTION = {"prompt_lookup_num_tokens": "speculative_config"}


@dataclass(frozen=True)
class Suite:
    name: str
    path: Path
    cases: list[Case]
    overridden: frozenset[str]
    scenarios: Sequence[Case] = ()  # which a comparison runs in place of the cases
    notices: Sequence[str] = ()  # on what the file asks for in vain
    for_emulation: Callable[[], "Suite"] | None = None  # reads it again, with its [emulated] table

    @property
    def is_recipe(self) -> bool:
        """Whether it is a recipe of vLLM's perf-eval."""
        return is_recipe(self.path)

    @property
    def has_scenarios(self) -> bool:
        """Whether its cases are scenarios, of which a change may need only some."""
        return self.cases == self.scenarios

    @property
    def settings(self) -> Settings:
        """The first case's settings, for the run-wide keys that every case shares."""
        return self.cases[0].settings

    def with_targets(self, targets: list[str]) -> "Suite":
        """Returns it with exactly these targets, none skipped for a missing engine."""
        return self.having(targets=targets, skip_missing_engines=False)

    def having(self, **keys: Any) -> "Suite":
        """Returns it with other values of these keys, which are in no table."""
        cases, scenarios = (
            [replace(case, settings=case.settings.model_copy(update=keys)) for case in each]
            for each in (self.cases, self.scenarios)
        )
        return replace(self, cases=cases, scenarios=scenarios)

    def with_scenarios(self) -> "Suite":
        """Returns it with any scenarios as its cases. Raises BadInput for an unknown name."""
        names = [case.name for case in self.scenarios]
        for name in (name for name in self.settings.gate.scenarios or () if name not in names):
            fix = suggest(name, names) if names else "leave it out, or leave out the workload."
            raise BadInput(f"{self.source_of('gate.scenarios')}: no scenario {name!r}; {fix}")
        return replace(self, cases=list(self.scenarios)) if names else self

    def with_control(self) -> "Suite":
        """Returns it with a lone target set against itself, if it has a `control`."""
        targets, control = self.settings.targets, self.settings.control
        if control and len(targets) == 1:
            return self.with_targets([f"{targets[0]},{control}", targets[0]])
        return self

    def source_of(self, key: str) -> str:
        """Returns where the user wrote a key, for messages."""
        return COMMAND_LINE if self._is_overridden(key) else portable(self.path)

    def folder_of(self, key: str) -> Path:
        """Returns the folder that a relative path under this key starts from."""
        return Path() if self._is_overridden(key) else self.path.parent

    def _is_overridden(self, key: str) -> bool:
        return any(f"{given}.".startswith(f"{key}.") for given in self.overridden)


def load_suite(
    name_or_path: str,
    overrides: Mapping[str, Any],
    *,
    cuda: bool = False,
    compare: bool = False,
    emulated: bool = False,
) -> Suite:
    """Reads a suite. Later layers win: the file, [cuda], [compare], [emulated], `overrides`."""
    path = _find(name_or_path)
    source = portable(path)
    text, notices = _read(path), list[str]()
    given = read_recipe(text, source, notices) if is_recipe(path) else _parse(text, path)
    values = sealed_settings(flatten(with_empty_scenarios(given)))
    layers = {name: _take_table(values, name) for name in ("cuda", "compare", "emulated")}
    _check(values, source)
    for (name, layer), applies in zip(layers.items(), (cuda, compare, emulated), strict=True):
        _check(layer, f"{source} [{name}]")
        _overlay(values, layer if applies else {})
    overrides = sealed_settings(flatten(overrides))
    again = partial(load_suite, name_or_path, dict(overrides), compare=compare, emulated=True)
    for key, value in list(overrides.items()):
        choices = values.get(f"matrix.{key}")
        if choices and isinstance(choices[0], dict) and isinstance(value, str):
            overrides[f"matrix.{key}"] = named(key, choices, overrides.pop(key), COMMAND_LINE)
    _check(overrides, COMMAND_LINE)

    _leave_feature_to_targets(values, overrides.get("targets") or [])
    _overlay(values, _implied_by(overrides) | overrides)
    axes, tables = _take_table(values, "matrix"), take_scenarios(values, source)
    overridden = frozenset(key.removeprefix("matrix.") for key in overrides)
    cases = expand(values, axes, source, overrides.keys() - axes.keys())
    if names_a_workload(overrides):
        tables = {}
    elif tables and axes:
        raise BadInput(f"{source} has both a matrix and scenarios; split the suite.")
    scenarios = scenario_cases(values, tables, overrides, source)
    for_emulation = again if layers["emulated"] and not emulated else None
    return Suite(path.stem, path, cases, overridden, scenarios, notices, for_emulation)


def _find(name_or_path: str) -> Path:
    shipped = shipped_suites()
    path = shipped.get(name_or_path) or user_path(name_or_path)
    if not path.exists():
        raise BadInput(
            f"{name_or_path!r} is neither a file nor a shipped suite; "
            f"{suggest(name_or_path, shipped)}"
        )
    return path


def _read(path: Path) -> str:
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path} is over the 1 MB limit for a suite; pass data with --dataset.")
    return text


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}; correct it there.") from None


def _take_table(values: dict[str, Any], table: str) -> dict[str, Any]:
    keys = [key for key in values if key.startswith(f"{table}.")]
    return {key.removeprefix(f"{table}."): values.pop(key) for key in keys}


def _check(layer: Mapping[str, Any], source: str) -> None:
    values = dict(layer)
    check_axes(_take_table(values, "matrix"), source)
    take_scenarios(values, source)
    validate(values, source)


def _overlay(values: dict[str, Any], layer: Mapping[str, Any]) -> None:
    """A value pins the matrix axis of its key, and None restores the default."""
    for key, value in layer.items():
        if f"matrix.{key}" not in layer:
            values.pop(f"matrix.{key}", None)
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value


def _leave_feature_to_targets(values: dict[str, Any], targets: list[str]) -> None:
    """Targets that set an option of the suite's control make their own choice of the feature."""
    names = set(_option_names(f",{values.get('control', '')}"))
    typed = {_SAME_OPTION.get(name, name) for text in targets for name in _option_names(text)}
    if not names & typed:
        return
    for key, value in list(values.items()):
        axis = key.removeprefix("matrix.")
        keys = [key] if axis == key else [k for cell in value for k in settings_of(axis, cell)]
        options = (k.split(".", 2)[2] for k in keys if k.startswith("options."))
        if any(names.intersection(_option_names(f",{option}=")) for option in options):
            del values[key]


def _option_names(target: str) -> list[str]:
    """A table of options is one feature, but each variable is its own."""
    return re.findall(r",\s*((?:env\.)?\w+)[\w.-]*\s*=", target)


def _implied_by(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The suite's keys that no longer hold, given those of the command line."""
    dropped = []
    if overrides.keys() & {"model", "image.gpt_ckpt"}:  # which has one size
        dropped += ["image.gpt_model"]
    # What a suite says about its own dataset's lengths must not bend another dataset.
    if overrides.keys() & {"workload.dataset", "workload.input_len", "workload.images"}:
        dropped += ["workload.input_len", "workload.input_scale", "workload.output_scale"]
    # A load that was typed is the one to measure.
    typed = {key.removeprefix("matrix.") for key in overrides}
    if typed & {"workload.request_rate", "workload.concurrency"}:
        dropped += ["capacity.search", *({"workload.concurrency"} - typed)]
    is_random = overrides.keys() & {"workload.input_len", "workload.images"}
    synthetic = {"workload.dataset": "random"} if is_random else {}
    return dict.fromkeys(dropped) | synthetic
