"""Which code a worker imported, and what it runs on."""

import contextlib
import hashlib
import json
import os
import platform
import re
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from .device import device_name
from .engine import Engine
from .fingerprint import fingerprint

_COMPANIONS = ("torchvision", "torch", "transformers", "triton", "numpy")
SPEED_VARIABLE = re.compile(r"(VLLM|OMP|GOMP|KMP|MKL|OPENBLAS|CUDA|NCCL|(PY)?TORCH|MALLOC)|LD_PRE")
# A git hook has these, and they would take the place of the repository that `git -C` names.
_OF_A_HOOK = re.compile(r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|PREFIX)")
UNKNOWN_CODE: dict[str, Any] = {"source": "", "packages": {}}
UNKNOWN_CODE |= dict.fromkeys(("version", "commit", "source_digest"))
# Taken before the engine is imported: vLLM sets an LD_PRELOAD that is not in force, for one.
_STARTING_VARIABLES = {
    name: value for name, value in sorted(os.environ.items()) if SPEED_VARIABLE.match(name)
}


def describe(engine: Engine) -> dict[str, Any]:
    """Returns the facts of a launch: the engine's code, its device and what it can do."""
    # A client's own code says nothing of the server.
    return describe_package(None if hasattr(engine, "identity") else engine.package) | {
        **getattr(engine, "identity", {}),
        "device": engine.device,
        "device_name": device_name(engine.device),
        "can_step": getattr(engine, "can_step", True),
        "is_traceable": getattr(engine, "is_traceable", True),
        "shows_layers": hasattr(engine, "before_layers"),
        "kv_capacity_tokens": getattr(engine, "kv_capacity_tokens", None),
        "cache_is_rationed": getattr(engine, "cache_is_rationed", False),
        "context": getattr(engine, "context", None),
        "is_batch_invariant": getattr(engine, "is_batch_invariant", False),
        "features": sorted(getattr(engine, "features", ())),
        "ignores": sorted(getattr(engine, "ignores", ())),
        "variations": getattr(engine, "variations", {}),
    }


def describe_package(package: str | None) -> dict[str, Any]:
    """Returns where an imported package came from, its digest and its versions."""
    torch = sys.modules.get("torch")
    return (_imported(package) if package else UNKNOWN_CODE) | {
        "python": platform.python_version(),
        "threads": torch.get_num_threads() if torch else None,
        "emulated": os.environ.get("TRITON_INTERPRET") == "1",
        "variables": _STARTING_VARIABLES,
    }


_PROBE = """
import importlib.util, json, platform, sys
spec = importlib.util.find_spec(sys.argv[1])
print(json.dumps([spec and spec.origin, sys.path, platform.python_version()]))
"""


def describe_environment(python: str, package: str) -> dict[str, Any]:
    """Likewise of a package that another interpreter would import. Raises if it has none."""
    answer = subprocess.check_output([python, "-c", _PROBE, package], cwd="/", timeout=60)
    origin, paths, python_version = json.loads(answer.splitlines()[-1])
    if not origin:
        raise ModuleNotFoundError(name=package)
    names, source = (package, f"{package}-cpu", *_COMPANIONS, "abreast_emulation"), Path(origin)
    found = (each for name in names for each in metadata.distributions(name=name, path=paths))
    packages = {each.name: each.version for each in list(found)[::-1]}  # the first on the path wins
    return {
        "emulated": bool(packages.pop("abreast_emulation", None)),
        "version": packages.get(package) or packages.get(f"{package}-cpu"),
        "commit": _checkout_commit(source),
        "source": str(source.parent),
        "source_digest": _digest(source),
        "build_digest": _build_digest(source),
        "packages": dict(reversed(packages.items())),
        "python": python_version,
    }


@cache
def _imported(package: str) -> dict[str, Any]:
    module = sys.modules[package]
    source = Path(module.__file__ or "")
    # The distribution tells an official build from another that provides the same package.
    providers = [each.name for each in metadata.distributions() if _provides(each, package)]
    packages = {name: _version(name) for name in (*providers, *_COMPANIONS)}
    return {
        "version": getattr(module, "__version__", None),
        "commit": _checkout_commit(source) or _installed_commit(providers),
        "source": str(source.parent),
        "source_digest": None if package == "torch" else _digest(source),
        "build_digest": _build_digest(source),
        "packages": {name: version for name, version in packages.items() if version},
    }


def _provides(distribution: metadata.Distribution, package: str) -> bool:
    # As packages_distributions has it, which would parse the name of every installed file.
    if declared := distribution.read_text("top_level.txt"):
        return package in declared.split()
    files = "\n" + (distribution.read_text("RECORD") or "")
    return f"\n{package}/" in files or f"\n{package}.py," in files


def _digest(source: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(source.parent.rglob("*.py")) if source.stem == "__init__" else [source]:
        with contextlib.suppress(OSError):
            digest.update(os.fsencode(file.relative_to(source.parent)) + b"\0" + file.read_bytes())
    return digest.hexdigest()[:16]


def _build_digest(source: Path) -> str:
    files = source.parent.rglob("*.so*") if source.stem == "__init__" else [source]
    return fingerprint(file for file in files if ".so" in file.suffixes)


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def git_variables() -> dict[str, str]:
    """Returns the environment for a git command that names its own repository."""
    return {name: value for name, value in os.environ.items() if not _OF_A_HOOK.fullmatch(name)}


def _checkout_commit(source: Path) -> str | None:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(source.parent), *arguments]
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=30, env=git_variables()
        )

    try:
        # An environment that merely sits inside some checkout does not have its commit.
        git("ls-files", "--error-unmatch", source.name)
        changed = git("status", "--porcelain", "--untracked-files=no")
        return git("rev-parse", "HEAD").strip() + ("-dirty" if changed else "")
    except (OSError, subprocess.SubprocessError):
        return None


def _installed_commit(providers: list[str]) -> str | None:
    """pip and uv note the commit of a package installed from a git URL."""
    for name in providers:
        origin = json.loads(metadata.distribution(name).read_text("direct_url.json") or "{}")
        if commit := origin.get("vcs_info", {}).get("commit_id"):
            return str(commit)
    return None
