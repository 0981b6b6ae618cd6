"""The gate's second step: how the two sides differ, in which statements, and in what else."""

import filecmp
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from abreast.gate.references import Package, Place, bound_by, undefined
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
    callers: frozenset[Place] = frozenset()  # through which it runs compiled


@dataclass(frozen=True)
class Change:
    """The difference between two copies of one engine."""

    statements: list[Changed]
    touches_all: str | None = None  # why, if something besides statements differs
    elsewhere: list[str] = field(default_factory=list)  # files of the clone that no side runs
    is_all_there_is: bool = False  # both sides are git refs, so nothing else can differ
    hints: Mapping[str, str] = field(default_factory=dict)  # the engine's, on what code needs
    undefined: list[str] = field(default_factory=list)  # the uses of names that are gone
    packages: Sequence[Path] = ()  # the folder of each side's
    files: Sequence[str] = ()  # all that differ, from the package's name on

    @property
    def rebinds(self) -> bool:
        """Whether a name is gone or a function has other parameters, which any caller may miss."""
        old, new = (bound_by(c.statement for c in self.statements if c.side == s) for s in (0, 1))
        return bool(old - new)

    def needs(self, file: str) -> str | None:
        """Returns what it would take to run a file's code, if the engine's spec knows."""
        found = ((re.match(pattern, file), words) for pattern, words in self.hints.items())
        return next((match.expand(words) for match, words in found if match), None)

    def within(self, files: str) -> list[Changed]:
        """Returns its statements in the files that match a pattern."""
        return [each for each in self.statements if re.match(files, each.file)]

    @property
    def paths(self) -> tuple[list[str], ...]:
        """The files to trace, on each side."""
        found = set[str](), set[str]()
        for changed in self.statements:
            found[changed.side].update([changed.path], (path for path, _ in changed.callers))
        return tuple(map(sorted, found))


def change_of(plan: Plan) -> Change | None:
    """Returns None unless both sides are one engine whose sources can be read."""
    old, new = plan.targets
    if old.engine != new.engine or not old.spec.sources or old.spec.program:
        return None
    bases = [Base.of(target.python, target.spec.package) for target in plan.targets]
    if not (bases[0] and bases[1]):
        return None
    change = between(bases[0].package, bases[1].package)
    reasons = [change.touches_all]
    if old.options != new.options:
        reasons.append("the sides have other options")
    if _libraries(bases[0], old) != _libraries(bases[1], new):
        reasons.append("the sides have other libraries")
    change = replace(change, touches_all=next(filter(None, reasons), None), hints=old.spec.needs)
    if not all(target.home for target in plan.targets):
        return change
    change = replace(change, elsewhere=list(_elsewhere(plan)), is_all_there_is=True)
    return change if change.touches_all else with_callers(change)


def between(*folders: Path) -> Change:
    """Returns how two copies of a package differ."""
    statements, reasons, lost = list[Changed](), list[str](), list[str]()
    files = {name: f"{folders[1].name}/{name}" for name in _differing(*folders)}
    for name, file in files.items():
        paths = [folder / name for folder in folders]
        try:
            old, new = map(source_of, paths)
            sides = changed_statements(old, new)
            uses = undefined(old, new) if sides[0] else []
        except (SyntaxError, ValueError, RecursionError):
            reasons.append(f"{file} differs, and cannot be traced")
            continue
        lost += (f"{file}:{line} uses {name}, which is no longer defined" for line, name in uses)
        for side, found in enumerate(sides):
            statements += [Changed(side, file, str(paths[side]), each) for each in found]
    reason = next(iter(reasons), None)
    return Change(statements, reason, undefined=lost, packages=folders, files=[*files.values()])


def with_callers(change: Change) -> Change:
    """Returns it with the places through which each of its statements runs compiled."""
    package, statements = cache(lambda side: Package(change.packages[side])), []
    for changed in change.statements:
        if owner := changed.statement.owner:
            changed = changed._replace(
                callers=package(changed.side).compiled_calls(changed.path, owner)
            )
        statements.append(changed)
    return replace(change, statements=statements)


def is_docs_or_tests(file: str) -> bool:
    """Returns whether a file is of those that no engine runs."""
    return bool(_DOCS_OR_TESTS.search(file))


def source_of(path: Path) -> bytes:
    """Returns a Python file, which is empty if it is not there. Raises ValueError for another."""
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
    for name in sorted(name for name in names if not is_docs_or_tests(name)):
        old, new = ours / name, theirs / name
        both = old.is_file() and new.is_file()
        if not (both and (old.samefile(new) or filecmp.cmp(old, new, shallow=False))):
            yield name


def _libraries(base: Base, target: Target) -> list[str]:
    return [site for site in base.sites if not (target.home and target.home in Path(site).parents)]


def _elsewhere(plan: Plan) -> Iterator[str]:
    repository, spec = Repository(locator_for(plan.suite).repo), plan.targets[0].spec
    commits = [str(t.commit) for t in plan.targets if t.where != f"git:{WORKING_TREE}"]
    names = repository.run("diff", "--name-only", "-z", *commits) if commits else ""
    for name in filter(None, names.split("\0")):
        if not (
            name.startswith((f"{spec.sources}/", f"{spec.package}/")) or is_docs_or_tests(name)
        ):
            yield name
