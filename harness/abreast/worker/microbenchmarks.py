"""pytest-benchmark on this environment's code, wherever the benchmark's own file lies."""

import sys
from collections import Counter
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from .describe import describe_package

_OF_TESTS = ("test", "tests", "conftest")  # never the code under test, even if installed by mistake


def run_benchmarks(tests: str, arguments: list[str], package: str) -> dict[str, Any]:
    """Runs pytest, and returns its exit code, which code it imported, and what it skipped."""
    import pytest

    finder = _EnvironmentFirst(Path(tests).resolve())
    sys.meta_path.insert(0, finder)
    # Rewriting assertions would put pytest's finder before ours.
    code = pytest.main(
        [tests, "--assert=plain", "-p", "no:abreast", *arguments], [skips := _Skips()]
    )
    timed = next(
        (name for name in (*finder.around, package, *finder.installed) if name in sys.modules), None
    )
    facts = {"facts": describe_package(timed), "lacking": finder.lacking, "skipped": skips.reasons}
    return {"exit_code": int(code), **facts}


class _Skips:
    """A plug-in of pytest's that counts what is skipped, a whole file included."""

    def __init__(self) -> None:
        self.reasons: Counter[str] = Counter()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            self.reasons[report.longrepr[-1].removeprefix("Skipped: ")] += 1

    pytest_collectreport = pytest_runtest_logreport


class _EnvironmentFirst:
    """pytest puts the benchmark's clone first on sys.path. This finder lets the environment win."""

    def __init__(self, tests: Path) -> None:
        self._tests, self._path = tests, list(sys.path)
        self.installed: dict[str, Path] = {}  # what both have, and where the clone has it
        self.around: list[str] = []  # the one of those that holds the benchmark
        self.lacking: list[str] = []  # what only the clone has

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        top, *inner = name.split(".")
        if not inner:
            return self._top_level(name)
        if top not in self.around:
            return None
        local = PathFinder.find_spec(name, [str(self.installed[top].joinpath(*inner[:-1]))])
        if not (local and local.origin):
            return None
        file = Path(local.origin).resolve()
        leads_there = local.submodule_search_locations and self._tests.is_relative_to(file.parent)
        is_ours = file == self._tests or file.stem == "conftest"
        return local if is_ours or (leads_there and not PathFinder.find_spec(name, path)) else None

    def _top_level(self, name: str) -> ModuleSpec | None:
        added = [
            entry for entry in sys.path if entry not in self._path and "-packages" not in entry
        ]
        local = PathFinder.find_spec(name, added)
        if name in _OF_TESTS or not (local and local.origin):
            return None
        if Path(local.origin).resolve() == self._tests:
            return None
        for finder in (each for each in sys.meta_path if each is not self):
            found = finder.find_spec(name, self._path if finder is PathFinder else None)
            if found and found.origin:
                self.installed[name] = folder = Path(local.origin).resolve().parent
                if local.submodule_search_locations and self._tests.is_relative_to(folder):
                    self.around.append(name)
                return found
        self.lacking += [] if name.startswith("test_") else [name]
        return None
