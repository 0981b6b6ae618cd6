"""The figures of one file or of several, as the sides of a result."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from abreast.errors import BadInput
from abreast.results.cases import CaseRecord
from abreast.results.head import Kind, TargetRecord
from abreast.results.importers.figures import Figures
from abreast.results.importers.files import read_figures
from abreast.results.importers.sample_logs import is_sample_log, paired_logs
from abreast.results.records import Notice, Trial
from abreast.results.result import Result


def result_of_figures(
    kind: Kind, sides: Sequence[tuple[TargetRecord, Figures]], command: str, margin: float
) -> Result:
    """Returns a result of the cases that all sides have, with no trials yet."""
    files = [file for _, file in sides]
    first = files[0]
    names = [name for name in first.rounds if all(name in other.rounds for other in files)]
    if not names:
        firsts = " and ".join(dict.fromkeys(next(iter(file.rounds)) for file in files))
        raise BadInput(
            f"The sides have no benchmark in common (they begin with {firsts}); select the same "
            "ones on each."
        )
    result = Result(
        kind=kind,
        command=command,
        suite=first.suite,
        shown_metrics=first.shown,
        margin=margin,
        host=first.host,
        targets=[target for target, _ in sides],
        cases=[CaseRecord.of_figures(name, _model(first, name), first.tool) for name in names],
    )
    if lone := sorted({name for file in files for name in file.rounds} - set(names)):
        notice = f"Left out {len(lone)} benchmark(s) that a side lacks, such as {lone[0]}."
        result.add(Notice(text=notice))
    return result


def as_trials(
    result: Result, file: Figures, target: str, launch: int, block: int
) -> Iterator[Trial]:
    """Yields a file's figures for the result's cases. The first trial has the count of failures."""
    counters = {"failed": file.failed, "requests": file.requests} if file.requests else {}
    for case in result.cases:
        if case.name not in file.rounds:
            raise BadInput(f"{target} no longer runs {case.name}; select the same ones each time.")
        for index, run in enumerate(file.rounds[case.name]):
            place = {"case": case.name, "target": target, "launch": launch, "block": block}
            figures = {"metrics": run.metrics, "counters": counters | run.lengths}
            duration_s = run.metrics.get("mean_call_ms", 0) / 1000
            yield Trial.model_validate(place | figures | {"round": index, "duration_s": duration_s})
            counters = {}


def imported(paths: Sequence[Path], command: str, margin: float) -> Result:
    """Returns the records of these files, with the first as the baseline, not yet summarised."""
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [f"{name} #{number}" for number, name in enumerate(names, 1)]
    if is_sample_log(paths[0]):
        return paired_logs(paths, names, command, margin)
    files = list(map(read_figures, paths))
    sides = [
        (TargetRecord(name=n, text=n, engine=f.tool), f) for n, f in zip(names, files, strict=True)
    ]
    result = result_of_figures("import", sides, command, margin)
    result.started = files[0].started or result.started
    for target, file in sides:
        result.trials += as_trials(result, file, target.name, 0, 0)
        for notice in (n for case in result.cases for n in _differences(files[0], file, case.name)):
            result.add(notice)
    known = [{n for t in result.trials if t.target == side for n in t.metrics} for side in names]
    if len(names) > 1 and not any(known[0] & other for other in known[1:]):
        raise BadInput("The files have no metric in common; give two of the same kind.")
    return result


def _differences(first: Figures, other: Figures, case: str) -> Iterator[Notice]:
    ours, theirs = (file.rounds[case][0].settings for file in (first, other))
    for key, value in ours.items():
        if theirs.get(key, value) != value:
            yield Notice(text=f"The files differ in {key} ({value} and {theirs[key]}).")


def _model(file: Figures, case: str) -> str:
    settings = file.rounds[case][0].settings
    named = (settings.get(key) for key in ("model_id", "model_path", "model_filename"))
    return next(filter(None, named), file.model or file.tool)
