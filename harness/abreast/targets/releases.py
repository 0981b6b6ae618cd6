"""A released version of an engine, in a cached environment."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from abreast.errors import BadInput, one_line
from abreast.system import machine
from abreast.system.cache import made_once
from abreast.worker.registry import shipped_engines, spec_of

VERSION = re.compile(r"v?(\d+\.\d+[0-9a-z.]*)")


def release_python(engine: str, version: str) -> tuple[Path, list[str]]:
    """Installs the release unless it is cached. Returns its interpreter, and any warning."""
    spec, on_cpu = spec_of(engine), not machine.gpus()
    if not spec.release:
        able = " and ".join(name for name, each in shipped_engines().items() if each.release)
        raise BadInput(f"Only {able} come by version; write {engine}@PATH.")
    stand_in = spec.cpu_release if on_cpu else ""
    wanted = [f"{stand_in or spec.release}=={version}"]
    if spec.shares_torch:
        wanted.append(f"torch=={metadata.version('torch').partition('+')[0]}")

    def fill(folder: Path) -> None:
        print(f"installing {' and '.join(wanted)}, once", file=sys.stderr)
        _uv(wanted[0], "venv", "--allow-existing", f"--python={sys.executable}", str(folder))
        python = f"--python={folder / 'bin' / 'python'}"
        _install(wanted, python, "cpu" if on_cpu else "auto")
        if stand_in and spec.not_on_cpu:
            _uv(wanted[0], "pip", "uninstall", python, *spec.not_on_cpu)

    kind = f"{'cpu' if on_cpu else 'cuda'}-py{sys.version_info.minor}"
    folder = made_once("environments", "-".join([*wanted, kind]), fill, f"{engine}@{version}")
    note = (
        f"With no GPU, {engine}@{version} is the community wheel {stand_in}, which does not come "
        f"from the engine's makers; for a build of your own, write {engine}@PATH."
    )
    return folder / "bin" / "python", [note] if stand_in else []


def _install(wanted: list[str], python: str, backend: str) -> None:
    # Compiled now, or the first run would report it as the engine's start-up.
    command = ["pip", "install", python, "--compile-bytecode", *wanted]
    if links := os.environ.get("PIP_FIND_LINKS", "").split():  # uv does not read pip's settings
        _uv(wanted[0], *command, *(f"--find-links={link}" for link in links))
        return
    try:
        _uv(wanted[0], *command, f"--torch-backend={backend}")
    except BadInput:  # PyTorch's own index may be out of reach
        _uv(wanted[0], *command)


def _uv(what: str, *arguments: str) -> None:
    index = {"UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"]} if os.getenv("PIP_INDEX_URL") else {}
    # Away from the current folder, whose project must not choose what is installed.
    command = [sys.executable, "-m", "uv", "--quiet", "--directory=/", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=index | os.environ)
    if done.returncode:
        reason = one_line(re.sub(r"\S+://\S+|[^ -~\n]", "", done.stderr), 240)
        raise BadInput(
            f"Cannot install {what} ({reason}); check the version, or build an environment and "
            "give its path."
        )
