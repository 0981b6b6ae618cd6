"""`--build`: the user's command, run on a git ref once for each state of its compiled sources."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from abreast.errors import MeasurementFailed
from abreast.system.cache import made_once
from abreast.system.paths import site_packages
from abreast.system.sealing import opened
from abreast.targets.git import Repository
from abreast.targets.overlay import Base
from abreast.targets.process import ProcessGroup
from abreast.targets.syntax import Target
from abreast.worker.describe import git_variables


@dataclass(frozen=True)
class Sources:
    """A git ref, ready to be built or laid out."""

    target: Target
    commit: str  # with -dirty after a changed working tree
    tree: str
    place: str  # of the package in that tree
    compiled: Mapping[str, str]  # the object of each compiled source, by path
    base: Base


def build(repository: Repository, sources: Sources, command: str, log: Path) -> Path:
    """Returns a folder of what the command adds to the package.

    Raises MeasurementFailed if the command fails or leaves no binary. Needs `scratch`.
    """
    target, base = sources.target, sources.base

    def fill(folder: Path) -> None:
        print(f"building {target.text}, once; the log is {log}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # An environment of its own, so that a `pip install` leaves the base as it is.
            checkout, environment = Path(scratch, "checkout"), Path(scratch, "environment")
            repository.write_out(sources.tree, checkout)
            base.extend(environment)
            own = set(checkout.rglob("*"))
            if code := _run(command, checkout, environment, base, log):
                raise build_failed(target, f"ended with exit code {code}", log)
            for package in (
                checkout / sources.place,
                site_packages(environment) / target.spec.package,
            ):
                for file in (
                    each for each in _built(package, target.spec.built) if each not in own
                ):
                    copy = folder / "package" / file.relative_to(package)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, copy)
        if not any(folder.rglob("*.so*")):
            raise build_failed(target, f"left no binary (*.so) in {sources.place}/", log)

    terms = [sorted(sources.compiled.items()), command, base]
    key = hashlib.sha256(repr(terms).encode()).hexdigest()[:16]
    label = f"build of {target.engine}@git:{sources.commit}"
    return made_once("builds", f"{target.spec.package}-{key}", fill, label) / "package"


def _run(command: str, checkout: Path, environment: Path, base: Base, log: Path) -> int:
    path = [environment / "bin", base.python.parent, os.environ.get("PATH", os.defpath)]
    path.append(Path(sys.executable).parent)  # for uv
    variables = {name: value for name, value in git_variables().items() if name != "PYTHONPATH"}
    variables |= {"PATH": os.pathsep.join(map(str, path)), "VIRTUAL_ENV": str(environment)}
    return run_build(command, checkout, variables, log)


def run_build(command: str, checkout: Path, variables: Mapping[str, str], log: Path) -> int:
    """Runs the user's command in a shell, and returns its exit code."""
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"$ {command}\n", "utf-8")
    group = ProcessGroup(["/bin/sh", "-c", opened(command)], variables, log, cwd=checkout)
    try:
        return group.leader.wait()
    finally:
        group.kill()


def _built(package: Path, pattern: str) -> Iterator[Path]:
    for file in package.rglob("*"):
        is_built = re.match(pattern, file.relative_to(package).as_posix())
        if is_built and file.is_file() and "__pycache__" not in file.parts:
            yield file


def build_failed(target: Target, how: str, log: Path) -> MeasurementFailed:
    """Returns the failure of a build, given the middle of its sentence."""
    return MeasurementFailed(
        f"The build of {target.text} {how}; read its log, and correct the sources or --build.", log
    )
