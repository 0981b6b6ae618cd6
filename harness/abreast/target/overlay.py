"""A git ref's Python sources, laid over an environment that has the libraries and the binaries."""

import contextlib
import filecmp
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput
from abreast.system.cache import made_once
from abreast.target.git import Repository

# Python files that vLLM's build writes or fetches. Any other that a ref lacks, it has deleted.
_BUILT = re.compile(r"_version\.py|vllm_flash_attn/|third_party/")
_PROBE = """
import importlib.util, json, sys
spec = importlib.util.find_spec(sys.argv[1])
sites = [path for path in sys.path if path.endswith("-packages")]
print(json.dumps([sites, spec and spec.origin]))
"""


class Base(NamedTuple):
    python: Path
    sites: list[str]
    package: Path  # the installed copy

    @classmethod
    def of(cls, python: Path, package: str) -> "Base | None":
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            answer = subprocess.check_output([python, "-I", "-c", _PROBE, package], timeout=60)
            sites, origin = json.loads(answer.splitlines()[-1])
            return cls(python, sites, Path(origin).parent) if origin else None
        return None

    def built_from(self) -> list[str]:
        """Names that its commit may have in a clone."""
        file = self.package / "_version.py"
        text = file.read_text() if file.is_file() else ""
        commits = re.findall(r"['+]g([0-9a-f]{7,40})", text)
        return commits or [
            f"v{version}" for version in re.findall(r"version = '([\d.]+)['+]", text)
        ]


def overlay(repository: Repository, tree: str, package: str, base: Base, label: str) -> Path:
    """A virtual environment, so that the engine's subprocesses import the same code."""

    def fill(folder: Path) -> None:
        if subprocess.call([base.python, "-I", "-m", "venv", "--without-pip", folder]):
            raise BadInput(f"{base.python} cannot make environments; pass another --base-env.")
        [site] = folder.glob("lib/python*/site-packages")
        lines = (f"import site; site.addsitedir({path!a})\n" for path in base.sites)
        (site / "base.pth").write_text("".join(lines))
        repository.write_out(tree, site / package)
        _borrow(base.package, site / package, binaries=package == "vllm")

    binaries = [(path.name, path.stat().st_mtime_ns) for path in sorted(base.package.glob("*.so"))]
    key = hashlib.sha256(repr([tree, base, binaries]).encode()).hexdigest()[:16]
    return made_once("environments", f"{package}-git-{key}", fill, label)


def _borrow(installed: Path, ours: Path, binaries: bool) -> None:
    for theirs in installed.rglob("*"):
        name = theirs.relative_to(installed)
        if "__pycache__" in name.parts or not theirs.is_file():
            continue
        if (own := ours / name).is_file():
            if name.suffix == ".py" and filecmp.cmp(theirs, own, shallow=False):
                _borrow_bytecode(theirs, own)
        elif binaries and (re.search(r"\.so(\.|$)", name.name) or _BUILT.match(name.as_posix())):
            own.parent.mkdir(parents=True, exist_ok=True)
            own.symlink_to(theirs)


def _borrow_bytecode(theirs: Path, own: Path) -> None:
    """It is valid for a source of the same size and time, and saves most of a first import."""
    if own.is_symlink():
        return
    os.utime(own, ns=(theirs.stat().st_mtime_ns,) * 2)
    (own.parent / "__pycache__").mkdir(exist_ok=True)
    for compiled in theirs.parent.glob(f"__pycache__/{theirs.stem}.*.pyc"):
        shutil.copyfile(compiled, own.parent / "__pycache__" / compiled.name)
