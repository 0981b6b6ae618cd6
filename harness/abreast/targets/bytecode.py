"""Bytecode for an environment that has none and may write none, as in many containers."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from abreast.system.cache import made_once
from abreast.targets.overlay import Base
from abreast.targets.syntax import Target

_FORBIDDEN, _PREFIX = "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"


def with_bytecode(variables: Mapping[str, str], target: Target) -> dict[str, str]:
    """Sends it to our cache if every launch would otherwise compile the engine again.

    Python then ignores any that the environment has, so a compiled one is left as it is.
    """
    # An engine that does not come by version is small beside the torch under it.
    largest = target.spec.package if target.spec.release else "torch"
    if (
        not variables.get(_FORBIDDEN)
        or _PREFIX in variables
        or _is_compiled(target.python, largest)
    ):
        return dict(variables)
    folder = made_once("bytecode", "python", lambda _: None, "bytecode of uncompiled environments")
    others = {name: value for name, value in variables.items() if name != _FORBIDDEN}
    return others | {_PREFIX: str(folder)}


@cache
def _is_compiled(python: Path, package: str) -> bool:
    installed = Base.of(python, package)
    return not installed or (installed.package / "__pycache__").is_dir()
