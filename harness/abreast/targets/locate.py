"""From what follows a target's @ to an interpreter: a path, a released version or a git ref."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from abreast.errors import BadInput, suggest
from abreast.system.paths import portable, user_path
from abreast.targets.git import WORKING_TREE, Base, Repository, overlay
from abreast.targets.releases import VERSION, release_python
from abreast.targets.syntax import Target
from abreast.worker import registry
from abreast.worker.registry import EngineSpec, shipped_engines

_BUILD_IT = "build each side in an environment of its own, and write ENGINE@PATH"


@dataclass
class Locator:
    """Finds the targets of one command, and collects warnings about them."""

    relative_to: Path = field(default_factory=Path)
    repo: Path = field(default_factory=Path)
    base_env: str | None = None
    base_relative_to: Path = field(default_factory=Path)
    warnings: list[str] = field(default_factory=list)
    _unproven: dict[str, str] = field(default_factory=dict)  # compiled sources, by target

    def locate(self, target: Target) -> Target:
        """Returns the target with its interpreter, installing or laying out its code if need be."""
        if (target.where or "").startswith("git:"):
            return self._from_git(target, str(target.where).removeprefix("git:"))
        return replace(target, python=self._python(target, self.relative_to))

    def _python(self, target: Target, relative_to: Path) -> Path:
        version = VERSION.fullmatch(target.where or "")
        if not version or (relative_to / version[0]).exists():
            return _find_interpreter(target, relative_to)
        python, warnings = release_python(target.engine, version[1])
        self.warnings += warnings
        return python

    def _from_git(self, target: Target, ref: str) -> Target:
        if not (spec := target.spec).sources:
            able = ", ".join(name for name, each in shipped_engines().items() if each.sources)
            raise BadInput(f"Only {able} come from git; write {target.engine}@PATH.")
        repository, package, places = Repository(self.repo), spec.package, _places(spec)
        compiled, commit = spec.compiled, repository.commit(ref)
        with repository.scratch():
            tree = committed = repository.run("rev-parse", f"{commit}^{{tree}}")
            if ref == WORKING_TREE:
                tree = repository.working_tree([*places, *compiled])
            place = next((p for p in places if repository.find(f"{tree}:{p}/__init__.py")), None)
            if place is None:
                raise BadInput(
                    f"Target {target.text}: {portable(repository.root)} has no {places[0]}/ at "
                    f"{ref}; name a clone of {package} with --repo."
                )
            base = self._base(target, repository, package, place, commit)
            self._check_binaries(target, repository, tree, compiled, base)
            sources = repository.run("rev-parse", f"{tree}:{place}")
            commit += "" if tree == committed else "-dirty"
            folder = overlay(repository, sources, spec, base, f"{target.engine}@git:{commit}")
        return replace(target, commit=commit, home=folder, python=folder / "bin" / "python")

    def _base(
        self, target: Target, repository: Repository, package: str, place: str, commit: str
    ) -> Base:
        near = [Path(sys.executable), repository.root / ".venv" / "bin" / "python"]
        for python in () if self.base_env else near:
            if found := Base.of(python, package):
                return found
        found = None
        if where := self.base_env or _version_at(repository, place, commit):
            python = self._python(replace(target, where=where), self.base_relative_to)
            found = Base.of(python, package)
        if not found:
            raise BadInput(
                f"Target {target.text}: no installed {package} lends it libraries and binaries; "
                "pass --base-env with an environment that has one, or with a version."
            )
        return found

    def _check_binaries(
        self, target: Target, repository: Repository, tree: str, paths: Sequence[str], base: Base
    ) -> None:
        if not paths:
            return
        known = (name for name in base.built_from() if repository.find(f"{name}^{{commit}}"))
        if built := next(known, None):
            changed = repository.run("diff-tree", "-r", "--name-only", built, tree, "--", *paths)
            if changed:
                raise BadInput(
                    f"Target {target.text}: its compiled sources, such as "
                    f"{changed.split()[0]}, are not those of {built}, whose binaries it would "
                    f"run; pass a --base-env with its own, or {_BUILD_IT}."
                )
            return
        self._unproven[target.text] = repository.run("ls-tree", tree, "--", *paths)
        if len(set(self._unproven.values())) > 1:
            raise BadInput(
                f"The compiled sources of {' and '.join(self._unproven)} differ, and both would "
                f"run the same binaries; {_BUILD_IT}."
            )
        if self._unproven[target.text]:
            self.warnings.append(
                "The repository does not have the commit that the binaries were built from, so "
                "they may not match its compiled sources; fetch its tags."
            )


def _places(spec: EngineSpec) -> list[str]:
    """Its package may also lie at the top of a repository."""
    return list(dict.fromkeys([spec.sources, spec.package])) if spec.sources else []


def _version_at(repository: Repository, place: str, commit: str) -> str | None:
    """The release that a commit is nearest to."""
    tag = ["describe", "--tags", "--abbrev=0", "--match=v[0-9]*", "--exclude=*rc*", commit]
    files = [f"{place}/_version.py", f"{place}/__init__.py"]
    for arguments in (tag, ["grep", "-h", "^__version__ = ", commit, "--", *files]):
        with contextlib.suppress(BadInput):
            if version := re.search(r"\d+\.\d+\.\d+", repository.run(*arguments)):
                return version[0]
    return None


def engine_of(repo: Path) -> str | None:
    """Returns the engine whose clone this is, if any."""
    with contextlib.suppress(BadInput):
        root = Repository(repo).root
        for engine, spec in shipped_engines().items():
            if any((root / place / "__init__.py").is_file() for place in _places(spec)):
                return engine
    return None


def _find_interpreter(target: Target, relative_to: Path) -> Path:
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
    """Raises BadInput, with the nearest name, for an engine that is not known."""
    if name not in (names := registry.engine_names()):
        raise BadInput(f"{source}: unknown engine {name!r}; {suggest(name, names)}")
