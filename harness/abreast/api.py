"""The Python interface: what the commands do, as functions. See docs/python.md.

`settings` holds suite keys, dotted, as `--set` takes them. A failure raises AbreastError, and a
verdict never does.
"""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from abreast import check as checking
from abreast import compare as comparing
from abreast import run as running
from abreast.bisection import Bisection
from abreast.errors import AbreastError, BadInput, suggest
from abreast.exchange.results import imported
from abreast.history import trends
from abreast.plan.suite import read_suite
from abreast.report import csv, export, terminal
from abreast.report.formats import FORMATS
from abreast.results import schema, store

__all__ = [
    *("AbreastError", "Result", "bisect", "check", "compare", "history", "import_files"),
    *("load", "run"),
]

PathLike = str | os.PathLike[str]
Settings = Mapping[str, Any] | None


class Result:
    def __init__(self, stored: schema.Result) -> None:
        self._stored = stored

    @property
    def verdict(self) -> str:
        return self._stored.summary.verdict

    @property
    def summary(self) -> dict[str, Any]:
        """As `--json` prints it."""
        return self._stored.summary.model_dump(mode="json")

    def frame(self) -> pd.DataFrame:
        """A row for each case, metric and candidate, with the columns of the CSV."""
        return csv.frame([self._stored])

    def trials(self) -> pd.DataFrame:
        """A row for each trial, with a column for each metric."""
        place = {"case", "target", "launch", "block", "round", "duration_s"}
        return pd.DataFrame([t.model_dump(include=place) | t.metrics for t in self._stored.trials])

    def report(self, format: str = "markdown") -> str:
        if format not in FORMATS:
            raise BadInput(f"Unknown format {format!r}; {suggest(format, FORMATS)}")
        return export.render([self._stored], format)


def run(
    suite: PathLike = "throughput",
    targets: Sequence[str] = (),
    *,
    settings: Settings = None,
    output: PathLike | None = None,
    ray: str | None = None,
) -> Result:
    chosen = read_suite(os.fspath(suite), _with_targets(settings, targets))
    return _ended(*running.run(chosen, ray=ray, **_terms("run", output)))


def compare(
    suite: PathLike = "gate",
    baseline: str | None = None,
    candidate: str | None = None,
    *,
    settings: Settings = None,
    output: PathLike | None = None,
    ray: str | None = None,
) -> Result:
    sides = [side for side in (baseline, candidate) if side]
    chosen = read_suite(os.fspath(suite), _with_targets(settings, sides), compare=True)
    return _ended(*comparing.compare(chosen, ray=ray, **_terms("compare", output)))


def check(
    suite: PathLike = "determinism",
    target: str | None = None,
    baseline: PathLike | None = None,
    *,
    settings: Settings = None,
    output: PathLike | None = None,
) -> Result:
    chosen = read_suite(os.fspath(suite), _with_targets(settings, [target] if target else []))
    against = os.fspath(baseline) if baseline else None
    return _ended(*checking.check(chosen, baseline=against, replay=None, **_terms("check", output)))


def bisect(
    good: str,
    bad: str,
    suite: PathLike = "gate",
    *,
    target: str | None = None,
    settings: Settings = None,
    output: PathLike = "results",
) -> dict[str, list[str]]:
    """By symptom, the first bad commit, or all that it may be."""
    log = terminal.console(stderr=True)
    search = Bisection((good, bad), os.fspath(suite), settings or {}, target, Path(output), log)
    return {culprit.symptom: culprit.commits for culprit in search.culprits()}


def load(path: PathLike) -> Result:
    return Result(store.load(Path(path)))


def import_files(*paths: PathLike) -> Result:
    if not paths:
        raise BadInput("There is nothing to import; give at least one file.")
    return Result(imported(list(map(Path, paths)), "abreast.api.import_files"))


def history(folder: PathLike = "results", since: str | None = None) -> pd.DataFrame:
    """A row for each trend."""
    return pd.DataFrame([own.model_dump() for own in trends.history(Path(folder), since).trends])


def _with_targets(settings: Settings, targets: Sequence[str]) -> dict[str, Any]:
    listed = [targets] if isinstance(targets, str) else list(targets)
    return {**(settings or {}), **({"targets": listed} if listed else {})}


def _terms(name: str, output: PathLike | None) -> dict[str, Any]:
    path = Path(output) if output else None
    return {"command": f"abreast.api.{name}", "output": path, "out": Console(file=io.StringIO())}


def _ended(stored: schema.Result, error: AbreastError | None) -> Result:
    if error:
        raise error
    return Result(stored)
