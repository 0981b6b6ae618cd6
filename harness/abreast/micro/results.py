"""Microbenchmarks as a result: each is a case, with no requests."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from abreast import __version__
from abreast.errors import BadInput
from abreast.measure.records import Trial
from abreast.micro.files import BenchmarkFile
from abreast.results.recorder import UNFINISHED, Recorder
from abreast.results.schema import CaseRecord, Result, StoredSettings, Summary, TargetRecord
from abreast.suite.settings import Settings
from abreast.workload.requests import Workload


def new_result(
    targets: list[TargetRecord], files: Sequence[BenchmarkFile], command: str, margin: float
) -> Result:
    """Of the benchmarks that all the files have."""
    found = [file.metrics() for file in files]
    names = [name for name in found[0] if all(name in other for other in found)]
    if not names:
        raise BadInput("The sides have no benchmark in common; select the same ones on each.")
    warnings = []
    if lone := sorted({name for own in found for name in own} - set(names)):
        warnings.append(f"Left out {len(lone)} benchmark(s) that a side lacks, such as {lone[0]}.")
    settings = Settings.model_validate({"measure": {"repeats": 1}}).model_dump()
    return Result(
        abreast_version=__version__,
        status="running",
        started=files[0].datetime or datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=command,
        suite="micro",
        shown_metrics=["median_call_ms", "mean_call_ms"],
        margin=margin,
        summary=Summary(verdict="error", warnings=[*warnings, UNFINISHED]),
        host=files[0].host(),
        targets=targets,
        cases=[
            CaseRecord(
                name=name,
                model="pytest-benchmark",
                model_revision=None,
                settings=StoredSettings(**settings),
                workload=Workload.of([], dataset=""),
            )
            for name in names
        ],
    )


def trials(result: Result, file: BenchmarkFile, target: str, block: int) -> Iterator[Trial]:
    found = file.metrics()
    for case in result.cases:
        if case.name not in found:
            raise BadInput(f"{target} no longer runs {case.name}; select the same ones each time.")
        yield Trial(
            case=case.name,
            target=target,
            launch=block,
            block=block,
            round=0,
            duration_s=found[case.name]["mean_call_ms"] / 1000,
            peak_memory_bytes=0,
            peak_device_memory_bytes=None,
            counters={},
            metrics=found[case.name],
            outputs=[],
        )


def imported(paths: Sequence[Path], files: Sequence[BenchmarkFile], command: str) -> Result:
    """The first file is the baseline."""
    stems = [path.stem for path in paths]
    names = (
        stems if len(set(stems)) == len(stems) else [f"{s} #{n}" for n, s in enumerate(stems, 1)]
    )
    targets = [TargetRecord(name=name, text=name, engine="pytest-benchmark") for name in names]
    result = new_result(targets, files, command, Settings().margin)
    recorder = Recorder(result, None)
    for name, file in zip(names, files, strict=True):
        for trial in trials(result, file, name, 0):
            recorder.add(trial)
    if len(files) > 1:
        recorder.warn(
            "These runs are unpaired, so the ratios include whatever changed on the machine "
            "between them; for a verdict, use `abreast compare micro`."
        )
    recorder.finish(None)
    return result
