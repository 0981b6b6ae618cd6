"""Telling which tool wrote a file, and reading it."""

import json
from pathlib import Path

from abreast.errors import BadInput
from abreast.results import store
from abreast.results.head import FORMAT
from abreast.results.importers.aiperf import is_aiperfs, read_aiperf
from abreast.results.importers.bench_runs import is_bench_run, read_bench_runs
from abreast.results.importers.figures import Figures, Run
from abreast.results.importers.guidellm import is_guidellms, read_guidellm
from abreast.results.importers.llama_bench import read_llama_bench
from abreast.results.importers.pytest_benchmark import read_pytest_benchmark
from abreast.results.result import Result
from abreast.results.workload import LENGTHS
from abreast.system.files import open_text
from abreast.system.json_rows import BROKEN, json_rows

MAX_CHARACTERS = 200_000_000


def read_figures(path: Path) -> Figures:
    """Reads a benchmark's JSON, or a result. Raises BadInput for anything else."""
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path} is over the 200 MB limit; save it without its raw samples.")
    try:
        rows = whole if isinstance(whole := json.loads(text), list) else [whole]
    except (ValueError, RecursionError):
        rows = [row for _, row in json_rows(path)]
    if not rows or any(row is BROKEN for row in rows):
        raise BadInput(f"{path} is not JSON, or is cut short; give the whole JSON that was saved.")
    rows = [
        {key.strip().lower(): value for key, value in row.items()} if isinstance(row, dict) else {}
        for row in rows
    ]
    if rows[0].get("format") == FORMAT:
        return _of_result(store.load(path), path)
    if is_guidellms(rows[0]):
        return read_guidellm(rows, path)
    if is_aiperfs(rows[0]):
        return read_aiperf(rows, path)
    if is_bench_run(rows[0]):
        return read_bench_runs(rows, path)
    if "avg_ts" in rows[0]:
        return read_llama_bench(rows, path)
    if "benchmarks" in rows[0]:
        return read_pytest_benchmark(rows[0], path)
    raise BadInput(
        f"{path} is not as `vllm bench`, SGLang, guidellm, aiperf, llama-bench or pytest-benchmark "
        "writes it; give the JSON that one of them saved."
    )


def _of_result(result: Result, path: Path) -> Figures:
    """Returns the figures of a result's last target."""
    target = result.targets[-1]
    found = Figures(target.engine, result.suite, result.shown_metrics, {}, result.started)
    found.model, found.host = result.main.model, result.host
    workloads = {case.name: case.workload for case in result.cases}
    for trial in (trial for trial in result.trials if trial.target == target.name):
        lengths = {name: trial.counters[name] for name in LENGTHS if name in trial.counters}
        run = Run(trial.metrics, lengths=lengths or workloads[trial.case].mean_lengths)
        found.rounds.setdefault(trial.case, []).append(run)
        failed, requests = trial.failed_of_all
        found.failed, found.requests = found.failed + failed, found.requests + requests
    if not found.rounds:
        raise BadInput(f"{path} holds no measurement; give the result of a run or an import.")
    return found
