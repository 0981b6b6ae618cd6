"""Results of figures that another tool timed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from abreast.errors import BadInput
from abreast.results.importers import Figures, read_figures
from abreast.results.records import Notice, Trial
from abreast.results.result import CaseRecord, Kind, Result, TargetRecord


def result_of_figures(
    kind: Kind, sides: Sequence[tuple[TargetRecord, Figures]], command: str, margin: float
) -> Result:
    """Returns a result of the cases that all sides have, with no trials yet."""
    files = [file for _, file in sides]
    first = files[0]
    names = [name for name in first.rounds if all(name in other.rounds for other in files)]
    if not names:
        raise BadInput("The sides have no benchmark in common; select the same ones on each.")
    result = Result(
        kind=kind,
        command=command,
        suite=first.suite,
        shown_metrics=first.shown,
        margin=margin,
        host=first.host,
        targets=[target for target, _ in sides],
        cases=[
            CaseRecord.of_figures(name, first.model or first.tool, first.tool) for name in names
        ],
    )
    if lone := sorted({name for file in files for name in file.rounds} - set(names)):
        result.notices = [
            f"Left out {len(lone)} benchmark(s) that a side lacks, such as {lone[0]}."
        ]
    return result


def as_trials(
    result: Result, file: Figures, target: str, launch: int, block: int
) -> Iterator[Trial]:
    """Yields a file's figures for the result's cases. The first trial has the count of failures."""
    counters = {"failed": file.failed, "requests": file.requests} if file.requests else {}
    for case in result.cases:
        if case.name not in file.rounds:
            raise BadInput(f"{target} no longer runs {case.name}; select the same ones each time.")
        for index, metrics in enumerate(file.rounds[case.name]):
            yield Trial(
                case=case.name,
                target=target,
                launch=launch,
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


def imported(paths: Sequence[Path], command: str, margin: float) -> Result:
    """Returns the records of these files, with the first as the baseline, not yet summarised."""
    files, names = list(map(read_figures, paths)), [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [f"{name} #{number}" for number, name in enumerate(names, 1)]
    sides = [
        (TargetRecord(name=n, text=n, engine=f.tool), f) for n, f in zip(names, files, strict=True)
    ]
    result = result_of_figures("import", sides, command, margin)
    result.started = files[0].started or result.started
    for target, file in sides:
        result.trials += as_trials(result, file, target.name, 0, 0)
        for key, value in file.setting.items():
            if (first := files[0].setting.get(key, value)) != value:
                result.add(Notice(text=f"The files differ in {key} ({first} and {value})."))
    known = [
        {name for t in result.trials if t.target == side for name in t.metrics} for side in names
    ]
    if len(names) > 1 and not any(known[0] & other for other in known[1:]):
        raise BadInput("The files have no metric in common; give two of the same kind.")
    return result
