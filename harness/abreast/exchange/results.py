"""Imported figures as a result. Its cases have no requests."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from abreast.checks.failures import FAILURES, more_failures
from abreast.errors import BadInput
from abreast.exchange.figures import Figures
from abreast.exchange.read import read
from abreast.results.findings import CheckSummary
from abreast.results.recorder import Recorder, unfinished
from abreast.results.records import Trial
from abreast.results.schema import CaseRecord, Result, StoredSettings, TargetRecord
from abreast.results.workload import Workload
from abreast.suite.settings import Settings


def new_result(
    targets: list[TargetRecord], files: Sequence[Figures], command: str, margin: float
) -> Result:
    """Of the cases that all the files have."""
    first = files[0]
    names = [name for name in first.rounds if all(name in other.rounds for other in files)]
    if not names:
        raise BadInput("The sides have no benchmark in common; select the same ones on each.")
    warnings = []
    if lone := sorted({name for file in files for name in file.rounds} - set(names)):
        warnings.append(f"Left out {len(lone)} benchmark(s) that a side lacks, such as {lone[0]}.")
    settings = StoredSettings(**Settings.model_validate({"measure": {"repeats": 1}}).model_dump())
    cases = [
        CaseRecord(
            name=name,
            model=first.model or first.tool,
            model_revision=None,
            settings=settings,
            workload=Workload.of([], dataset=first.tool),
        )
        for name in names
    ]
    result = unfinished(first.suite, command, first.shown, margin, targets, cases, warnings)
    result.started, result.host = first.started or result.started, first.host
    return result


def trials(result: Result, file: Figures, target: str, block: int) -> Iterator[Trial]:
    counters = {"failed": file.failed, "requests": file.requests} if file.requests else {}
    for case in result.cases:
        if case.name not in file.rounds:
            raise BadInput(f"{target} no longer runs {case.name}; select the same ones each time.")
        for index, metrics in enumerate(file.rounds[case.name]):
            yield Trial(
                case=case.name,
                target=target,
                launch=block,
                block=block,
                round=index,
                duration_s=metrics.get("mean_call_ms", 0) / 1000,
                peak_memory_bytes=0,
                peak_device_memory_bytes=None,
                counters=counters,
                metrics=metrics,
                outputs=[],
            )
            counters = {}


def imported(paths: Sequence[Path], command: str, *, gate: bool = False) -> Result:
    """The first file is the baseline. As a `gate`, only more failures can settle anything."""
    files = list(map(read, paths))
    stems = [path.stem for path in paths]
    names = (
        stems if len(set(stems)) == len(stems) else [f"{s} #{n}" for n, s in enumerate(stems, 1)]
    )
    sides = dict(zip(names, files, strict=True))
    targets = [TargetRecord(name=name, text=name, engine=f.tool) for name, f in sides.items()]
    result = new_result(targets, files, command, Settings().margin)
    result.unpaired = len(files) > 1
    recorder = Recorder(result, None)
    for name, file in sides.items():
        result.trials += trials(result, file, name, 0)
    for case in result.cases:
        recorder.summarize(case)
    if result.unpaired and not any(metric.speedup for metric in result.summary.metrics):
        raise BadInput("The files have no metric in common; give two of the same kind.")
    for name, file in list(sides.items())[1:]:
        if file.requests and files[0].requests:
            finding = more_failures(*((f.failed, f.requests) for f in (files[0], file)))._asdict()
            case_name = result.cases[0].name
            recorder.add_check(CheckSummary(case=case_name, name=FAILURES, target=name, **finding))
    recorder.warn(*_doubts(sides))
    recorder.finish(None)
    if gate:
        worse = any(check.status == "failed" for check in result.summary.checks)
        result.summary.verdict = "regression" if worse else "inconclusive"
    return result


def _doubts(sides: dict[str, Figures]) -> Iterator[str]:
    first, *others = sides.values()
    if others:
        yield (
            "These runs are unpaired, so the ratios include whatever changed on the machine "
            "between them; for a verdict, run `abreast compare` on the two sides."
        )
    for name, file in sides.items():
        if file.failed:
            yield (
                f"{file.failed:,} of {file.requests:,} requests of {name} failed, which its "
                "latencies leave out."
            )
        for key, value in file.setting.items():
            if first.setting.get(key, value) != value:
                yield f"The files differ in {key} ({first.setting[key]} and {value})."
