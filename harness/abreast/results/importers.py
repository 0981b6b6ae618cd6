"""Other tools' figures as results: the JSON of `vllm bench` and of pytest-benchmark."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from abreast.errors import BadInput
from abreast.results import store
from abreast.results.metrics import METRICS
from abreast.results.records import Notice, Trial
from abreast.results.result import FORMAT, CaseRecord, Host, Kind, Result, TargetRecord
from abreast.results.sample_logs import is_sample_log, paired_logs
from abreast.system.files import open_text
from abreast.system.json_rows import BROKEN, json_rows
from abreast.system.text import read_number


@dataclass
class Figures:
    """What a file holds, whichever tool wrote it."""

    tool: str
    suite: str
    shown: list[str]  # the metrics for tables
    rounds: dict[str, list[dict[str, float]]]  # by case, each run's metrics
    started: str = ""
    model: str = ""
    host: Host = field(default_factory=Host)
    setting: dict[str, object] = field(default_factory=dict)  # what a comparison should share
    failed: int = 0
    requests: int = 0


MAX_CHARACTERS = 200_000_000


def read_figures(path: Path) -> Figures:
    """Reads a file of `vllm bench` or pytest-benchmark, or a result. Raises BadInput otherwise."""
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path} is over the 200 MB limit; save it without its raw samples.")
    try:
        rows = whole if isinstance(whole := json.loads(text), list) else [whole]
    except (ValueError, RecursionError):
        rows = [row for _, row in json_rows(path)]
    if not rows or any(row is BROKEN for row in rows):
        raise BadInput(f"{path} is not JSON, or is cut short; write it again.")
    rows = [
        {key.strip().lower(): value for key, value in row.items()} if isinstance(row, dict) else {}
        for row in rows
    ]
    if rows[0].get("format") == FORMAT:
        return _of_result(store.load(path), path)
    if _kind_of(rows[0]):
        return _of_vllm_bench(rows, path)
    if "benchmarks" in rows[0]:
        return _of_pytest_benchmark(rows[0], path)
    raise BadInput(
        f"{path} is not as `vllm bench` or pytest-benchmark writes it; give the file of "
        "--output-json, --save-result or --benchmark-json."
    )


def _of_result(result: Result, path: Path) -> Figures:
    """Those of its last target."""
    target = result.targets[-1]
    found = Figures(target.engine, result.suite, result.shown_metrics, {}, result.started)
    found.model, found.host = result.cases[0].model, result.host
    for trial in (trial for trial in result.trials if trial.target == target.name):
        found.rounds.setdefault(trial.case, []).append(trial.metrics)
        failed, requests = trial.failed_of_all
        found.failed, found.requests = found.failed + failed, found.requests + requests
    if not found.rounds:
        raise BadInput(f"{path} holds no measurement; give the result of a run or an import.")
    return found


_SHOWN = {
    "serve": [
        *("output_throughput", "request_throughput", "request_goodput", "median_ttft_ms"),
        *("p99_ttft_ms", "median_tpot_ms", "p99_itl_ms", "median_e2el_ms"),
    ],
    "throughput": ["total_token_throughput", "request_throughput"],
    "latency": ["mean_e2el_ms", "median_e2el_ms", "p99_e2el_ms"],
}
_MARKS = {
    "request_throughput": "serve",
    "tokens_per_second": "throughput",
    "avg_latency": "latency",
}
_LOAD = ("request_rate", "max_concurrency")


def _kind_of(row: dict[str, Any]) -> str | None:
    return next((kind for key, kind in _MARKS.items() if key in row), None)


def _of_vllm_bench(rows: list[dict[str, Any]], path: Path) -> Figures:
    """`--append-result` gives many rows: runs at one load are rounds of one case."""
    kind = str(_kind_of(rows[0]))
    if any(_kind_of(row) != kind for row in rows):
        raise BadInput(f"{path} mixes kinds of benchmark; give each kind a file of its own.")
    setting = ("model_id", "num_prompts", "num_requests", *_LOAD)
    model = str(rows[0].get("model_id") or "")
    found = Figures(f"vllm bench {kind}", kind, _SHOWN[kind], {}, model=model)
    found.setting = {key: str(rows[0][key]) for key in setting if key in rows[0]}
    varying = [key for key in (*_LOAD, "label") if len({str(row.get(key)) for row in rows}) > 1]
    for row in rows:
        case = ",".join(f"{key}={row.get(key)}" for key in varying) or "default"
        found.rounds.setdefault(case, []).append(_metrics(kind, row, path))
        completed = round(_number(row, "completed", path) or 0)
        asked = round(_number(row, "num_prompts", path) or 0) if "completed" in row else 0
        failed = max(round(_number(row, "failed", path) or 0), asked - completed)
        found.failed, found.requests = found.failed + failed, found.requests + completed + failed
    with contextlib.suppress(ValueError):
        found.started = datetime.strptime(str(rows[0].get("date")), "%Y%m%d-%H%M%S").isoformat()
    return found


def _metrics(kind: str, row: dict[str, Any], path: Path) -> dict[str, float]:
    sources = {name: (name, 1) for name in METRICS}
    if kind == "throughput":  # its tokens include the prompts'
        sources["request_throughput"] = ("requests_per_second", 1)
        sources["total_token_throughput"] = ("tokens_per_second", 1)
    elif kind == "latency":
        row = row | (row["percentiles"] if isinstance(row.get("percentiles"), dict) else {})
        keys = {"mean": "avg_latency", "median": "50", "p90": "90", "p99": "99"}
        sources = {f"{statistic}_e2el_ms": (key, 1000) for statistic, key in keys.items()}
    given = {name: (_number(row, key, path), scale) for name, (key, scale) in sources.items()}
    metrics = {name: value * scale for name, (value, scale) in given.items() if value is not None}
    if not any(metrics.values()):
        raise BadInput(f"{path} holds a run in which no request succeeded; run it again.")
    return metrics


def _number(row: dict[str, Any], key: str, path: Path) -> float | None:
    if row.get(key) is None or row[key] != row[key]:  # NaN, of a run with no second token
        return None
    with contextlib.suppress(ValueError):
        if (value := read_number(row[key])) >= 0:
            return value
    raise BadInput(f"{path}: {key} is not a number of 0 or more; write the file again.")


_Seconds = Annotated[float, Field(gt=1e-15, lt=1e9)]


class _Stats(BaseModel):
    mean: _Seconds
    median: _Seconds
    rounds: int


class _Benchmark(BaseModel):
    name: str
    fullname: str
    stats: _Stats


class _File(BaseModel):
    benchmarks: list[_Benchmark]
    machine_info: dict[str, Any] = {}
    datetime: str = ""

    def metrics(self) -> dict[str, dict[str, float]]:
        """By benchmark, under the short names where those tell them apart."""
        short = len({each.name for each in self.benchmarks}) == len(self.benchmarks)
        return {
            each.name if short else each.fullname: {
                "median_call_ms": each.stats.median * 1000,
                "mean_call_ms": each.stats.mean * 1000,
            }
            for each in self.benchmarks
        }

    def host(self) -> Host:
        machine, cpu = self.machine_info, self.machine_info.get("cpu")
        cpu = cpu if isinstance(cpu, dict) else {}
        return Host(
            system=f"{machine.get('system', '')} {machine.get('machine', '')}".strip(),
            processor=str(cpu.get("brand_raw") or "unknown processor"),
            cores=cpu["count"] if isinstance(cpu.get("count"), int) else 0,
        )


def _of_pytest_benchmark(data: dict[str, Any], path: Path) -> Figures:
    try:
        parsed = _File.model_validate(data)
    except ValidationError as invalid:
        where = ".".join(map(str, invalid.errors()[0]["loc"]))
        raise BadInput(
            f"{path} is not as pytest-benchmark writes it (at {where}); give the file of "
            "`pytest --benchmark-json`."
        ) from None
    if not parsed.benchmarks:
        raise BadInput(f"{path} holds no benchmark; run pytest again with some selected.")
    rounds = {name: [metrics] for name, metrics in parsed.metrics().items()}
    shown = ["median_call_ms", "mean_call_ms"]
    return Figures("pytest-benchmark", "micro", shown, rounds, parsed.datetime, host=parsed.host())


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
        cases=[CaseRecord.of_figures(n, first.model or first.tool, first.tool) for n in names],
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
        for index, metrics in enumerate(file.rounds[case.name]):
            place = {"case": case.name, "target": target, "launch": launch, "block": block}
            figures = {"metrics": metrics, "duration_s": metrics.get("mean_call_ms", 0) / 1000}
            yield Trial.model_validate(place | figures | {"round": index, "counters": counters})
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
        for key, value in file.setting.items():
            if (first := files[0].setting.get(key, value)) != value:
                result.add(Notice(text=f"The files differ in {key} ({first} and {value})."))
    known = [{n for t in result.trials if t.target == side for n in t.metrics} for side in names]
    if len(names) > 1 and not any(known[0] & other for other in known[1:]):
        raise BadInput("The files have no metric in common; give two of the same kind.")
    return result
