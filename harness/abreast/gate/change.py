"""The gate's second step: how the two sides differ, in which statements, and in what else."""

import filecmp
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from abreast.gate.statements import Statement, changed_statements
from abreast.plan.plan import Plan
from abreast.plan.targets import locator_for
from abreast.targets.git import WORKING_TREE, Repository
from abreast.targets.overlay import Base
from abreast.targets.syntax import Target

_DOCS_OR_TESTS = re.compile(r"(^|/)(docs?|tests?)/|(^|/)test_[^/]*\.py$|\.(md|rst)$")


class Changed(NamedTuple):
    """A statement that only one side has."""

    side: int
    file: str  # from the package's name on
    path: str  # as that side imports it
    statement: Statement


@dataclass(frozen=True)
class Change:
    """The difference between two copies of one engine."""

    statements: list[Changed]
    touches_all: str | None = None  # why, if something besides statements differs
    elsewhere: list[str] = field(default_factory=list)  # files of the clone that no side runs
    is_all_there_is: bool = False  # both sides are git refs, so nothing else can differ
    hints: Mapping[str, str] = field(default_factory=dict)  # the engine's, on what code needs
    rebinds: bool = False  # a name is gone, or a function has other parameters
    undefined: list[str] = field(default_factory=list)  # the uses of names that are gone

    def needs(self, file: str) -> str | None:
        """Returns what it would take to run a file's code, if the engine's spec knows."""
        found = ((re.match(pattern, file), words) for pattern, words in self.hints.items())
        return next((match.expand(words) for match, words in found if match), None)

    @property
    def paths(self) -> tuple[list[str], ...]:
        """The files to trace, on each side."""
        return tuple(sorted({s.path for s in self.statements if s.side == side}) for side in (0, 1))


def change_of(plan: Plan) -> Change | None:
    """Returns None unless both sides are one engine whose sources can be read."""
    old, new = plan.targets
    if old.engine != new.engine or not old.spec.sources or old.spec.program:
        return None
    bases = [Base.of(target.python, target.spec.package) for target in plan.targets]
    if not (bases[0] and bases[1]):
        return None
    folders, statements, others = (bases[0].package, bases[1].package), [], []
    for name in _differing(*folders):
        file, paths = f"{folders[1].name}/{name}", [folder / name for folder in folders]
        try:
            sides = changed_statements(*map(_source, paths))
        except (SyntaxError, ValueError, RecursionError):
            others.append(file)
            continue
        for side, found in enumerate(sides):
            statements += [Changed(side, file, str(paths[side]), each) for each in found]
    reasons = [f"{file} differs, and cannot be traced" for file in others]
    if old.options != new.options:
        reasons.append("the sides have other options")
    if _libraries(bases[0], old) != _libraries(bases[1], new):
        reasons.append("the sides have other libraries")
    return Change(
        statements,
        next(iter(reasons), None),
        list(_elsewhere(plan)),
        _are_git_refs(plan),
        old.spec.needs,
    )


def _are_git_refs(plan: Plan) -> bool:
    return all(target.home for target in plan.targets)


def _source(path: Path) -> bytes:
    if path.suffix != ".py":
        raise ValueError("not Python")
    return path.read_bytes() if path.is_file() else b""


def _differing(ours: Path, theirs: Path) -> Iterator[str]:
    names = {
        file.relative_to(folder).as_posix()
        for folder in ((ours, theirs) if ours != theirs else ())
        for file in folder.rglob("*")
        if "__pycache__" not in file.parts and file.is_file()
    }
    for name in sorted(name for name in names if not _DOCS_OR_TESTS.search(name)):
        old, new = ours / name, theirs / name
        both = old.is_file() and new.is_file()
        if not (both and (old.samefile(new) or filecmp.cmp(old, new, shallow=False))):
            yield name


def _libraries(base: Base, target: Target) -> list[str]:
    return [site for site in base.sites if not (target.home and target.home in Path(site).parents)]


def _elsewhere(plan: Plan) -> Iterator[str]:
    if not _are_git_refs(plan):
        return
    repository, spec = Repository(locator_for(plan.suite).repo), plan.targets[0].spec
    commits = [str(t.commit) for t in plan.targets if t.where != f"git:{WORKING_TREE}"]
    names = repository.run("diff", "--name-only", "-z", *commits) if commits else ""
    for name in filter(None, names.split("\0")):
        if not (
            name.startswith((f"{spec.sources}/", f"{spec.package}/")) or _DOCS_OR_TESTS.search(name)
        ):
            yield name
