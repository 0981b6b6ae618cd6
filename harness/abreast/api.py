"""The Python interface: what the commands do, as functions. See docs/python.md.

`settings` holds suite keys, dotted, as `--set` takes them. A failure raises AbreastError, and a
verdict never does.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from abreast.commands import bisect as bisecting
from abreast.commands import check as checking
from abreast.commands import compare as comparing
from abreast.commands import files
from abreast.commands import run as running
from abreast.errors import AbreastError, BadInput, suggest
from abreast.gate.decision import exit_code, reopen
from abreast.recording.invocation import Invocation
from abreast.report import FORMATS, data, export
from abreast.results import result as stored_result
from abreast.results.sharing import for_reports

__all__ = [
    "AbreastError",
    "Result",
    "bisect",
    "check",
    "compare",
    "history",
    "import_files",
    "load",
    "run",
]

PathLike = str | os.PathLike[str]
Settings = Mapping[str, Any] | None


class Result:
    """A result, as a command wrote it."""

    def __init__(self, stored: stored_result.Result) -> None:
        self._stored = stored

    @property
    def verdict(self) -> str:
        """pass, regression, inconclusive or error."""
        return self._stored.summary.verdict

    @property
    def exit_code(self) -> int:
        """The code that the command gives for this verdict."""
        return exit_code(self._stored.summary)

    @property
    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return for_reports(self._stored).summary.model_dump(mode="json")

    def frame(self) -> pd.DataFrame:
        """Returns a row for each case, metric and candidate, with the columns of the CSV."""
        return data.frame([self._stored])

    def trials(self) -> pd.DataFrame:
        """Returns a row for each trial, with a column for each metric."""
        place = {"case", "target", "launch", "block", "round", "duration_s"}
        return pd.DataFrame([t.model_dump(include=place) | t.metrics for t in self._stored.trials])

    def report(self, format: str = "markdown") -> str:
        """Returns its report, in a format of `abreast report`."""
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
    profile: PathLike | None = None,
) -> Result:
    """Does what `abreast run` does."""
    listed = [targets] if isinstance(targets, str) else targets
    return Result(running.run(_call("run", suite, listed, settings, output, ray, profile)))


def compare(
    suite: PathLike = "gate",
    baseline: PathLike | None = None,
    candidate: PathLike | None = None,
    *,
    settings: Settings = None,
    output: PathLike | None = None,
    ray: str | None = None,
    profile: PathLike | None = None,
    allow_inconclusive: bool = False,
    require_gain: bool = False,
    time_limit: str | None = None,
    continue_from: PathLike | None = None,
    all_scenarios: bool = False,
) -> Result:
    """Does what `abreast compare` does, with engines, microbenchmarks or two files."""
    call = _call("compare", suite, [baseline, candidate], settings, output, ray, profile)
    call = replace(
        call,
        allow_inconclusive=allow_inconclusive,
        require_gain=require_gain,
        everything=all_scenarios,
        time_limit=time_limit,
        continues=Path(continue_from) if continue_from else None,
    )
    return Result(comparing.compare(call))


def check(
    suite: PathLike = "determinism",
    target: str | None = None,
    baseline: PathLike | None = None,
    *,
    settings: Settings = None,
    output: PathLike | None = None,
) -> Result:
    """Does what `abreast check` does."""
    call = _call("check", suite, [target], settings, output)
    return Result(checking.check(call, os.fspath(baseline) if baseline else None))


def bisect(
    good: str,
    bad: str,
    suite: PathLike = "gate",
    *,
    target: str | None = None,
    settings: Settings = None,
    output: PathLike = "results",
) -> dict[str, list[str]]:
    """Returns, by symptom, the first bad commit, or all that it may be."""
    name, keys = os.fspath(suite), settings or {}
    search = bisecting.Bisection((good, bad), name, keys, target, Path(output))
    return {culprit.symptom: culprit.commits for culprit in search.culprits()}


def load(path: PathLike) -> Result:
    """Reads a result of this or any earlier release."""
    return Result(reopen(Path(path)))


def import_files(*paths: PathLike) -> Result:
    """Returns other tools' files as a result, and writes nothing."""
    if not paths:
        raise BadInput("There is nothing to import; give at least one file.")
    return Result(files.read_files(list(map(Path, paths)), "abreast.api.import_files"))


def history(folder: PathLike = "results", since: str | None = None) -> pd.DataFrame:
    """Returns a row for each trend."""
    return pd.DataFrame([trend.model_dump() for trend in files.history(Path(folder), since).trends])


def _call(
    name: str,
    suite: PathLike,
    targets: Sequence[PathLike | None],
    settings: Settings,
    output: PathLike | None,
    ray: str | None = None,
    profile: PathLike | None = None,
) -> Invocation:
    listed = [os.fspath(target) for target in targets if target]
    keys = {**(settings or {}), **({"targets": listed} if listed else {})}
    result, traces = (Path(path) if path else None for path in (output, profile))
    return Invocation(
        f"abreast.api.{name}", os.fspath(suite), keys, result, profile=traces, ray=ray
    )
