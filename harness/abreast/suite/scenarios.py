"""A suite's scenarios: named sets of keys, each of which makes one feature most of the work."""

from collections.abc import Mapping
from typing import Any

from abreast.errors import BadInput, suggest
from abreast.suite.matrix import Case, expand, validate
from abreast.suite.settings import LLAMAGEN, REQUEST_TABLES, RUN_WIDE_KEYS

TABLES = ("scenarios.", "setups.")
_OWN_KEYS = {"margin", "checks.only"}  # which a matrix cannot vary
_OF_A_WORKLOAD = (*REQUEST_TABLES, "goodput", "capacity", "matrix")

Tables = dict[str, dict[str, Any]]


def with_empty_scenarios(given: Mapping[str, Any]) -> dict[str, Any]:
    """Gives a key to each scenario that has none, since it would be lost among dotted keys."""
    if not isinstance(tables := given.get("scenarios"), dict):
        return dict(given)
    kept = {name: {"setup": None} if table == {} else table for name, table in tables.items()}
    return {**given, "scenarios": kept}


def take_scenarios(values: dict[str, Any], source: str) -> Tables:
    """Removes the scenarios and set-ups from a layer of keys, checked. Returns them by path."""
    tables: Tables = {}
    for key in [key for key in values if key.startswith(TABLES)]:
        kind, name, *rest = key.split(".", 2)
        if not rest:
            raise BadInput(f"{source}: {key} should be a table; put its keys under [{key}].")
        tables.setdefault(f"{kind}.{name}", {})[rest[0]] = values.pop(key)
    for path, keys in tables.items():
        validate({k: v for k, v in keys.items() if k != "setup"}, f"{source} [{path}]")
        if run_wide := keys.keys() & set(RUN_WIDE_KEYS) - _OWN_KEYS:
            raise BadInput(
                f"{source}: {min(run_wide)} holds for the whole run; move it out of [{path}]."
            )
    return tables


def names_a_workload(overrides: Mapping[str, Any]) -> bool:
    """Returns whether the user has said what to run, which then takes the scenarios' place."""
    keys = overrides.keys() - {"workload.seed"}
    return overrides.get("model") == LLAMAGEN or any(
        key.partition(".")[0] in _OF_A_WORKLOAD for key in keys
    )


def scenario_cases(
    values: Mapping[str, Any], tables: Tables, overrides: Mapping[str, Any], source: str
) -> list[Case]:
    """Returns a case for each scenario: the suite's keys, its set-up's, its own, and the user's.

    A scenario keeps a model of its own whatever the user's is, and a margin that is the wider.
    """
    cases, margin = list[Case](), validate(values, source).margin
    setups = {p.removeprefix("setups."): t for p, t in tables.items() if p.startswith("setups.")}
    for path, table in ((p, t) for p, t in tables.items() if p.startswith("scenarios.")):
        setup = table.get("setup")
        if setup is not None and str(setup) not in setups:
            raise BadInput(f"{source} [{path}]: no set-up {setup!r}; {suggest(str(setup), setups)}")
        own = setups.get(str(setup), {}) | {k: v for k, v in table.items() if k != "setup"}
        own = {k: v for k, v in own.items() if k not in overrides.keys() - {"model", "margin"}}
        if "margin" in own and validate(own, source).margin < margin:
            del own["margin"]
        keys = {key: value for key, value in values.items() if _is_inherited(key, own)}
        [case] = expand(keys | own, {}, f"{source} [{path}]")
        cases.append(Case(path.removeprefix("scenarios."), case.settings, is_main=not cases))
    return cases


def _is_inherited(key: str, own: Mapping[str, Any]) -> bool:
    """A workload of its own starts from the defaults, with the suite's seed."""
    if key.startswith("workload.") and key != "workload.seed":
        return not any(name.startswith("workload.") for name in own)
    return key != "revision" or "model" not in own
