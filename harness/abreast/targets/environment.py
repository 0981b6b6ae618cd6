"""Where a target lives: its interpreter, and the variables its worker starts with."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, suggest
from abreast.system import machine
from abreast.system.paths import user_path
from abreast.targets.syntax import Target
from abreast.worker import registry


def find_interpreter(target: Target, relative_to: Path) -> Path:
    if target.where is None:
        check_engine_name(target.engine, f"Target {target.text}")
        if not registry.is_installed(target.engine):
            raise BadInput(
                f"Target {target.text}: {target.engine} is not installed beside abreast; "
                f"install it, or name an environment that has it with {target.engine}@PATH."
            )
        return Path(sys.executable)
    # Never resolved: a virtual environment's python is a link that leads out of it.
    path = (relative_to / user_path(target.where)).absolute()
    for python in (path / "bin" / "python", path / "bin" / "python3", path):
        if python.is_file() and os.access(python, os.X_OK):
            return python
    raise BadInput(
        f"Target {target.text}: there is no Python at {target.where}; "
        "after @, give the path of an environment or an interpreter, a version, or git:REF."
    )


def check_engine_name(name: str, source: str) -> None:
    if name not in (names := registry.engine_names()):
        raise BadInput(f"{source}: unknown engine {name!r}; {suggest(name, names)}")


def worker_variables(
    target: Target, own: Mapping[str, Any], hash_seed: int | None = None
) -> dict[str, str]:
    """Our defaults, under the user's environment, under the target's own `env.` options."""
    variables = {"DO_NOT_TRACK": "1", "TOKENIZERS_PARALLELISM": "false"}
    if hash_seed is not None:
        variables["PYTHONHASHSEED"] = str(hash_seed)
    variables |= target.spec.variables
    if not machine.gpus():
        variables["OMP_NUM_THREADS"] = str(machine.usable_cores())
    variables |= os.environ
    if target.where is not None:
        # These would make two environments import the same code.
        variables.pop("PYTHONPATH", None)
        variables.pop("PYTHONHOME", None)
    variables |= {
        "PATH": os.pathsep.join([str(target.python.parent), os.environ.get("PATH", os.defpath)]),
        "PYTHONSAFEPATH": "1",  # for the engine's own subprocesses: a ./vllm must not be imported
        "PYTHONUNBUFFERED": "1",
    }
    for name, value in own.items():
        variables[name] = str(int(value) if isinstance(value, bool) else value)
    return variables
