"""A git ref's Python files, laid over an environment that lends its libraries and binaries."""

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
from abreast.system.paths import site_packages
from abreast.targets.git import Repository
from abreast.worker.registry import EngineSpec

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
        """Returns this interpreter's environment, if it has the package."""
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            answer = subprocess.check_output([python, "-I", "-c", _PROBE, package], timeout=60)
            sites, origin = json.loads(answer.splitlines()[-1])
            return cls(python, sites, Path(origin).parent) if origin else None
        return None

    def extend(self, folder: Path) -> Path:
        """Makes an empty environment that sees this one's packages. Returns its site-packages."""
        if subprocess.call([self.python, "-I", "-m", "venv", "--without-pip", folder]):
            raise BadInput(f"{self.python} cannot make environments; pass another --base-env.")
        lines = (f"import site; site.addsitedir({path!a})\n" for path in self.sites)
        (site_packages(folder) / "base.pth").write_text("".join(lines))
        return site_packages(folder)

    def built_from(self) -> list[str]:
        """Returns the names that its commit may have in a clone."""
        file = self.package / "_version.py"
        text = file.read_text() if file.is_file() else ""
        commits = re.findall(r"['+]g([0-9a-f]{7,40})", text)
        versions = re.findall(r"version = '([\d.]+)['+]", text)
        return commits or [f"v{version}" for version in versions]


def overlay(
    repository: Repository, tree: str, spec: EngineSpec, base: Base, built: Path | None, label: str
) -> Path:
    """Returns a virtual environment with the ref's code, so that subprocesses import it too.

    What is in the folder `built` goes before the base's binaries.
    """

    def fill(folder: Path) -> None:
        package = base.extend(folder) / spec.package
        repository.write_out(tree, package)
        if built:  # linked hard, so that pruning the build leaves this whole
            shutil.copytree(built, package, copy_function=_link_if_new, dirs_exist_ok=True)
        _borrow(base.package, package, spec.built)

    binaries = [(path.name, path.stat().st_mtime_ns) for path in sorted(base.package.glob("*.so"))]
    parts = [tree, base, binaries, *([built] if built else [])]
    key = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return made_once("environments", f"{spec.package}-git-{key}", fill, label)


def _link_if_new(theirs: str, ours: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.link(theirs, ours)


def _borrow(installed: Path, ours: Path, built: str) -> None:
    for theirs in installed.rglob("*"):
        name = theirs.relative_to(installed)
        if "__pycache__" in name.parts or not theirs.is_file():
            continue
        if (copy := ours / name).is_file():
            if name.suffix == ".py" and filecmp.cmp(theirs, copy, shallow=False):
                _borrow_bytecode(theirs, copy)
        elif built and re.match(built, name.as_posix()):  # any other, the ref has deleted
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(theirs)


def _borrow_bytecode(theirs: Path, copy: Path) -> None:
    """It is valid for a source of the same size and time, and saves most of a first import."""
    if copy.is_symlink():
        return
    os.utime(copy, ns=(theirs.stat().st_mtime_ns,) * 2)
    (copy.parent / "__pycache__").mkdir(exist_ok=True)
    for compiled in theirs.parent.glob(f"__pycache__/{theirs.stem}.*.pyc"):
        shutil.copyfile(compiled, copy.parent / "__pycache__" / compiled.name)
