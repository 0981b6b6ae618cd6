"""Changes that run and alter nothing, for counting the false alarms of the whole gate."""

import ast
import hashlib
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from abreast.results.survey import LinesRun
from abreast.targets.git import Repository
from abreast.targets.overlay import Base
from abreast.worker.registry import EngineSpec

_STATEMENT = b"_harmless = None\n"
_SEES_ITS_LOCALS = {"locals", "vars", "f_locals"}
_COMMITTER = ("-c", "user.name=abreast", "-c", "user.email=", "-c", "commit.gpgSign=false")


class Place(NamedTuple):
    """Where the body of a function begins."""

    file: str  # within the package
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} ({self.function})"


@contextmanager
def scratch_clone(base: Base, spec: EngineSpec) -> Iterator[Path]:
    """Yields a copy of an installed package, as the only commit of a new repository."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        within = Path(folder).relative_to(base.package)
        built = (name for name in names if re.match(spec.built, (within / name).as_posix()))
        return ["__pycache__", *built]

    with tempfile.TemporaryDirectory(prefix="abreast-") as root:
        shutil.copytree(base.package, package := Path(root, spec.package), ignore=left_out)
        repository = Repository.create(Path(root))
        repository.run("add", "--all", "--force")
        repository.run(*_COMMITTER, "commit", "--no-verify", "--message=As installed")
        yield package


def choose_place(
    package: Path, entered: Mapping[str, LinesRun], turn: int, used: Collection[str]
) -> Place | None:
    """Returns a function that is not yet `used`, given those that each scenario enters.

    The scenarios take turns, each with a function that as few others enter as may be. The main one
    comes last, with a function that most enter, so that the change touches everything.
    """
    sets = [{(f, n) for f, lines in each.items() for n in lines} for each in entered.values()]
    if not any(sets):
        return None
    shared = Counter(function for each in sets for function in each)
    turns = [(each, 1) for each in sets[1:] if each] + [(each, -1) for each in sets[:1] if each]
    functions, sign = turns[turn % len(turns)]

    def order(function: tuple[str, int]) -> tuple[int, bytes]:
        return sign * shared[function], hashlib.sha256(repr(function).encode()).digest()

    places = (_place(package, *function) for function in sorted(functions, key=order))
    return next((place for place in places if place and str(place) not in used), None)


@contextmanager
def changed(package: Path, place: Place) -> Iterator[None]:
    """Has the function begin with an assignment that nothing reads, meanwhile."""
    source = (file := package / place.file).read_bytes()
    lines = source.splitlines(keepends=True)
    first = lines[place.line - 1]
    lines.insert(place.line - 1, first.removesuffix(first.lstrip()) + _STATEMENT)
    try:
        file.write_bytes(b"".join(lines))
        yield
    finally:
        file.write_bytes(source)


def _place(package: Path, file: str, line: int) -> Place | None:
    """Returns None for a lambda, a class or a module, and where a new local might matter."""
    source = (package / file).read_bytes() if (package / file).is_file() else b""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.lineno == line:
            body = node.body[ast.get_docstring(node) is not None :]
            words = {getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node)}
            if not body or words & _SEES_ITS_LOCALS or getattr(body[0], "decorator_list", None):
                return None
            before = source.splitlines()[body[0].lineno - 1][: body[0].col_offset]
            return None if before.strip() else Place(file, body[0].lineno, node.name)
    return None
