"""From what follows a target's @ to an interpreter: a path, a released version or a git ref."""

import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from abreast.errors import BadInput, suggest
from abreast.system.cache import cache_dir
from abreast.system.paths import portable, user_path
from abreast.targets.binaries import binaries_for
from abreast.targets.build import Sources
from abreast.targets.git import WORKING_TREE, Repository
from abreast.targets.overlay import Base, overlay
from abreast.targets.programs import built_from_git, find_program
from abreast.targets.releases import VERSION, nearest_release, release_python
from abreast.targets.requirements import unmet_requirements
from abreast.targets.syntax import Target
from abreast.worker import registry
from abreast.worker.registry import EngineSpec, shipped_engines

# What --build compiles, in an engine that has no binaries of its own.
_C_LIKE = tuple(f"*.{suffix}" for suffix in ("c", "cc", "cpp", "cu", "cuh", "h", "hpp", "pyx"))
_BUILD_FILES = ("setup.py", "pyproject.toml", "Makefile")


@dataclass
class Locator:
    """Finds the targets of one command, and collects warnings about them."""

    relative_to: Path = field(default_factory=Path)
    repo: Path = field(default_factory=Path)
    base_env: str | None = None
    base_relative_to: Path = field(default_factory=Path)
    build: str | None = None  # the command
    logs: Path | None = None  # the folder for its output
    warnings: list[str] = field(default_factory=list)

    def locate(self, targets: Sequence[Target]) -> list[Target]:
        """Returns them with their interpreters, installing, building or laying out their code."""
        refs = [target for target in targets if (target.where or "").startswith("git:")]
        others = [target for target in targets if target not in refs]
        found = list(map(self._in_place, others))
        if self.build and not refs:
            self.warnings.append("No target is a git ref, so --build was left unused.")
        for engine in dict.fromkeys(target.engine for target in refs):
            ours = [target for target in refs if target.engine == engine]
            found += self._from_git(ours, any(target.engine == engine for target in others))
        return sorted(found, key=lambda target: target.position)

    def _in_place(self, target: Target) -> Target:
        if target.spec.program:
            return replace(target, program=find_program(target, self.relative_to))
        return replace(target, python=self._python(target, self.relative_to))

    def _python(self, target: Target, relative_to: Path) -> Path:
        version = VERSION.fullmatch(target.where or "")
        if not version or (relative_to / version[0]).exists():
            return _find_interpreter(target, relative_to)
        python, warnings = release_python(target.engine, version[1])
        self.warnings += warnings
        return python

    def _from_git(self, targets: Sequence[Target], beside_others: bool) -> list[Target]:
        """The refs of one engine are settled together, since they may share their binaries."""
        if not (spec := targets[0].spec).sources:
            able = ", ".join(name for name, each in shipped_engines().items() if each.sources)
            raise BadInput(f"Only {able} run from a git ref; write {targets[0].engine}@PATH.")
        repository, located = Repository(self.repo), []
        logs = self.logs or cache_dir() / "logs"
        if spec.program:
            return [built_from_git(target, repository, self.build, logs) for target in targets]
        paths = spec.compiled or (_C_LIKE if self.build else ())
        with repository.scratch():
            refs = [self._sources(target, repository, paths) for target in targets]
            self.warnings += unmet_requirements(repository, refs)
            chosen = binaries_for(repository, refs, paths, beside_others, self.build, logs)
            for ref, (base, built, warning) in zip(refs, chosen, strict=True):
                self.warnings += [warning] if warning else []
                package = repository.run("rev-parse", f"{ref.tree}:{ref.place}")
                label = f"{ref.target.engine}@git:{ref.commit}"
                home = overlay(repository, package, spec, base, built, label)
                python = home / "bin" / "python"
                name = repository.label(str(ref.target.where).removeprefix("git:"), ref.commit)
                target = replace(ref.target, commit=ref.commit, label=name, tree=package)
                located.append(replace(target, home=home, python=python, lender=base.python))
        return located

    def _sources(self, target: Target, repository: Repository, paths: Sequence[str]) -> Sources:
        ref, places = str(target.where).removeprefix("git:"), _places(target.spec)
        commit = repository.commit(ref)
        tree = committed = repository.run("rev-parse", f"{commit}^{{tree}}")
        if ref == WORKING_TREE:
            more = [
                *filter(None, [target.spec.requirements]),
                *(_BUILD_FILES if self.build else ()),
            ]
            tree = repository.working_tree([*places, *paths, *more])
        place = next((p for p in places if repository.find(f"{tree}:{p}/__init__.py")), None)
        if place is None:
            raise BadInput(
                f"Target {target.text}: {portable(repository.root)} has no {places[0]}/ at "
                f"{ref}; name a clone of {target.spec.package} with --repo."
            )
        base = self._base(target, repository, place, commit)
        commit += "" if tree == committed else "-dirty"
        return Sources(target, commit, tree, place, repository.files(tree, paths), base)

    def _base(self, target: Target, repository: Repository, place: str, commit: str) -> Base:
        package, found = target.spec.package, None
        own = own_environments(repository.root)
        for python in () if self.base_env else (*own, Path(sys.executable)):
            if found := Base.of(python, package):
                return found
        if where := self.base_env or nearest_release(repository, place, commit, target.spec):
            python = self._python(replace(target, where=where), self.base_relative_to)
            found = Base.of(python, package)
        if not found:
            raise BadInput(
                f"Target {target.text}: a git ref takes its libraries and binaries from an "
                f"installed {package}, and there is none; pass --base-env with an environment "
                "that has one, or with a version."
            )
        return found


def own_environments(clone: Path) -> list[Path]:
    """Returns the interpreters that a clone may have in itself."""
    return [clone / name / "bin" / "python" for name in (".venv", "venv")]


def _places(spec: EngineSpec) -> list[str]:
    """Its package may also lie at the top of a repository."""
    return list(dict.fromkeys([spec.sources, spec.package])) if spec.sources else []


def engine_of(repo: Path, as_server: bool = False) -> str | None:
    """Returns the engine whose clone this is, if any. It is a server if asked, or only that."""
    with contextlib.suppress(BadInput):
        root = Repository(repo).root
        for engine, spec in shipped_engines().items():
            marks = [f"{place}/__init__.py" for place in _places(spec)]
            marks = [f"{spec.sources}/CMakeLists.txt"] if spec.program else marks
            if any((root / mark).is_file() for mark in marks) and spec.is_server >= as_server:
                return engine
    return None


def _find_interpreter(target: Target, relative_to: Path) -> Path:
    if target.where is None:
        check_engine_name(target.engine, f"Target {target.text}")
        if not registry.is_installed(target.engine):
            raise BadInput(
                f"Target {target.text}: {target.spec.package} is not installed beside abreast; "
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
