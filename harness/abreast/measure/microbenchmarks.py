"""Launches of pytest-benchmark in each target's environment."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput, suggest
from abreast.results.importers.figures import Figures
from abreast.results.importers.files import read_figures
from abreast.results.records import Launch, Notice
from abreast.system.dotted import nest
from abreast.system.text import counted
from abreast.targets.handle import Limits
from abreast.targets.launcher import Launcher, same_code
from abreast.targets.syntax import Target

_OPTIONS = ("env", "k")


class BenchmarkRun(NamedTuple):
    """What one side's pytest gave."""

    launch: Launch
    figures: Figures
    lacking: list[str]  # modules that came from the benchmark's clone, for want of any other
    skipped: dict[str, int]  # by reason


def run_pytest(launcher: Launcher, target: Target, tests: Path, limits: Limits) -> BenchmarkRun:
    """Runs the benchmarks once. Raises if they fail, or would time other code than the target's."""
    for name in nest(target.options).keys() - set(_OPTIONS):
        raise BadInput(f"Target {target.text}: unknown option {name!r}; {suggest(name, _OPTIONS)}")
    worker, package = launcher.spawn(target, target.options, limits), target.spec.package
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "benchmarks.json")
        arguments = ["-q", "-p", "no:cacheprovider", f"--benchmark-json={report}"]
        arguments += ["-k", str(target.options["k"])] if "k" in target.options else []
        reply = worker.ask(
            "benchmark", "running pytest", tests=str(tests), arguments=arguments, package=package
        )
        launcher.stop([worker])
        if reply["exit_code"] or not report.exists() or not report.stat().st_size:
            raise worker.failures.gave_out(
                f"gave no benchmarks (pytest's exit code was {reply['exit_code']}); its "
                "environment needs pytest-benchmark, and its log has the details"
            )
        figures = read_figures(report)
    if package in reply["lacking"]:
        raise worker.failures.gave_out(
            f"has no {package} of its own, and would time the benchmark's clone; install it there"
        )
    facts = reply["facts"] | {"device": "pytest", "device_name": None, "startup_s": 0}
    launch = launcher.record(worker, {}, facts)
    return BenchmarkRun(launch, figures, reply["lacking"], reply["skipped"])


def unproven_code(targets: Sequence[Target], runs: Sequence[BenchmarkRun]) -> Iterator[Notice]:
    """Yields a warning wherever the sides may have timed the same code, or left some untimed."""
    yield from same_code(targets, [run.launch for run in runs])
    for target, run in zip(targets, runs, strict=True):
        if run.lacking and target.where:
            yield Notice(
                text=f"{target.text} has no {', '.join(run.lacking)}, so that came from beside the "
                "benchmark, and no change in it is being measured."
            )
        for reason, count in run.skipped.items():
            yield Notice(text=f"{target.text} skipped {counted(count, 'benchmark')} ({reason}).")
        if not run.launch.source:
            yield Notice(
                text=f"The benchmarks import nothing of {target.engine}, so the result cannot say "
                "which code they timed."
            )
