"""The functions that each scenario and check enters on the baseline, kept in the cache.

A footprint holds for a later baseline too, as long as nothing that it entered has changed since.
"""

import contextlib
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, ValidationError

import abreast
from abreast.errors import BadInput
from abreast.gate.change import Change, is_docs_or_tests, source_of
from abreast.gate.effects import Effect, effect_of
from abreast.gate.statements import changed_statements
from abreast.measure.mapping import Entered
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.plan.targets import locator_for
from abreast.results.host import Host
from abreast.results.survey import LinesRun
from abreast.suite.settings import REQUEST_TABLES
from abreast.system.cache import made_once
from abreast.system.files import write_atomically
from abreast.targets.git import Repository
from abreast.targets.overlay import Base
from abreast.worker.describe import SPEED_VARIABLE
from abreast.worker.tracing import IMPORTED

# A run enters a changed function; it may differ for another reason, or nothing is known; it
# imports a file that may fail to import now; or it runs as it did.
Reach = Literal["enters", "may differ", "imports", "none"]
_ASKED = {*REQUEST_TABLES, "measure", "checks", "gate"}


class _Footprint(BaseModel):
    tree: str  # of the package, in git
    entered: dict[str, set[int]]  # by file within it
    tells_all: bool


class ReachMap:
    """The map of a comparison's baseline, which is a git ref, and what a change reaches on it."""

    def __init__(self, plan: Plan, change: Change) -> None:
        self._plan, self._baseline = plan, plan.targets[0]
        self._repository = Repository(locator_for(plan.suite).repo)
        self._package, self._tree = change.packages[0], str(self._baseline.tree)
        self._effects = _effects_of(change)
        self._runner = _runner(Base.of(self._baseline.python, self._baseline.spec.package))
        self._source, self._drift = cache(self._read_source), cache(self._changed_since)
        self._found: dict[str, _Footprint | None] = {}

    @property
    def folder(self) -> str:
        """The path to trace for a footprint."""
        return f"{self._package}/"

    def key(self, group: Sequence[Scenario], case: Scenario, check: str = "") -> str:
        """Names all that a run of a case or of a check depends on, but for the engine's code."""
        start, model = self._plan.start(self._baseline, group, 2, 0), case.checkpoint
        setup = asdict(replace(start.setup, model=""))
        asked = case.settings.model_dump(include=_ASKED, exclude_defaults=True)
        for name in ("only", "scenarios", "least_coverage", "fail_fast", "block", "blame"):
            for table in ("checks", "gate"):
                asked.get(table, {}).pop(name, None)
        weights = model.name, model.revision or model.fingerprint()
        work = case.workload.digest, check, {table: keys for table, keys in asked.items() if keys}
        terms = [self._baseline.engine, start.options, setup, weights, work, self._runner]
        return hashlib.sha256(json.dumps(terms, sort_keys=True, default=str).encode()).hexdigest()

    def knows(self, key: str) -> bool:
        """Returns whether it has a footprint that holds for this baseline."""
        if key not in self._found:
            self._found[key] = None
            with contextlib.suppress(OSError, ValidationError, BadInput):
                stored = _Footprint.model_validate_json(_path(key).read_bytes())
                self._found[key] = stored if self._still_holds(stored) else None
        return self._found[key] is not None

    def keep(self, key: str, entered: Entered) -> None:
        """Adds a footprint. It does no harm if that cannot be written."""
        files = {path.removeprefix(self.folder): lines for path, lines in entered.functions.items()}
        self._found[key] = new = _Footprint(
            tree=self._tree, entered=files, tells_all=entered.tells_all
        )
        with contextlib.suppress(OSError):
            write_atomically(_path(key), new.model_dump_json().encode())

    def forget(self, key: str) -> None:
        """Removes a footprint that a trace has belied."""
        self._found[key] = None
        with contextlib.suppress(OSError):
            _path(key).unlink()

    def reach(self, key: str) -> Reach:
        """Returns how the change may reach a run."""
        if not (self.knows(key) and (known := self._found[key]) and known.tells_all):
            return "may differ"
        met = [(file, each) for file, each in self._effects.items() if file in known.entered]
        if any(e.enters(self._source(known.tree, file), known.entered[file]) for file, e in met):
            return "enters"
        imported = [each for file, each in met if IMPORTED in known.entered[file]]
        if any(each.on_import for each in imported):
            return "may differ"
        return "imports" if any(each.may_fail_to_import for each in imported) else "none"

    def entered(self, key: str) -> LinesRun:
        """Returns the functions of a footprint by file, or none if it may not tell all."""
        return known.entered if (known := self._found.get(key)) and known.tells_all else {}

    def imported(self, key: str) -> set[str]:
        """Returns the files that a run imports, of those that may fail to import now."""
        return {f for f, e in self._effects.items() if e.may_fail_to_import} & {*self.entered(key)}

    def _still_holds(self, stored: _Footprint) -> bool:
        for status, file in self._differing(stored.tree) if stored.tree != self._tree else ():
            if not file.endswith(".py"):  # no trace shows what reads it
                return False
            if status in "AD" and _package_of(file) in stored.entered:  # which may list its folder
                return False
            if file in stored.entered:
                old = self._source(stored.tree, file)
                if self._drift(stored.tree, file).meets(old, stored.entered[file]):
                    return False
        return True

    def _differing(self, tree: str) -> Iterator[tuple[str, str]]:
        words = self._repository.run("diff-tree", "-r", "-z", "--name-status", tree, self._tree)
        fields = words.strip("\0").split("\0")
        for status, file in zip(fields[::2], fields[1::2], strict=False):
            if not is_docs_or_tests(file):
                yield status, file

    def _changed_since(self, tree: str, file: str) -> Effect:
        sources = self._source(tree, file), self._source(self._tree, file)
        try:
            sides = enumerate(changed_statements(*sources))
            changed = [(side, statement) for side, found in sides for statement in found]
            effect = effect_of(sources, changed)
        except (SyntaxError, ValueError, RecursionError):
            return Effect(on_import=True)
        effect.on_import |= any(each.owner and each.owner.is_compiled for _, each in changed)
        return effect

    def _read_source(self, tree: str, file: str) -> bytes:
        if tree == self._tree:
            return source_of(self._package / file)
        return self._repository.read(f"{tree}:{file}")


def _effects_of(change: Change) -> Mapping[str, Effect]:
    """Returns them by file. Compiled code has its effect where it is called."""
    by_file, effects = defaultdict(list), defaultdict[str, Effect](Effect)
    for each in change.statements:
        by_file[each.file.partition("/")[2]].append((each.side, each.statement))
    for file, statements in by_file.items():
        sources = [source_of(package / file) for package in change.packages]
        try:
            effects[file] = effect_of(sources, statements)
        except SyntaxError:
            effects[file] = Effect(on_import=True)
    for each in change.statements:
        for path, lines in each.callers:
            file = Path(path).relative_to(change.packages[each.side]).as_posix()
            effects[file].add_place(source_of(Path(path)), lines)
    for file in (file for file in by_file if not (change.packages[0] / file).exists()):
        effects[_package_of(file)].may_fail_to_import = True  # which may list its folder
    return effects


def _package_of(file: str) -> str:
    folder = PurePosixPath(file.removesuffix("__init__.py")).parent
    return str(folder / "__init__.py")


def _runner(base: Base | None) -> object:
    """Returns what else decides the path of a run: abreast, the libraries and the machine."""
    ours = hashlib.sha256()
    for file in sorted(Path(abreast.__file__).parent.rglob("*.py")):
        ours.update(file.read_bytes())
    sites, binaries = (base.sites, base.package.glob("*.so")) if base else ((), ())
    libraries = sorted(each.name for site in sites for each in Path(site).glob("*.dist-info"))
    sizes = sorted((file.name, file.stat().st_size) for file in binaries)
    variables = {name: value for name, value in os.environ.items() if SPEED_VARIABLE.match(name)}
    host = Host.here()
    return ours.hexdigest(), libraries, sizes, variables, host.processor, host.gpus


def _path(key: str) -> Path:
    folder = made_once("reach", "footprints", lambda _: None, "what each scenario and check runs")
    return folder / f"{key[:24]}.json"
