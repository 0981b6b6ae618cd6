"""Telling which tool wrote a file."""

import json
from pathlib import Path

from abreast.errors import BadInput
from abreast.exchange import pytest_benchmark, vllm_bench
from abreast.exchange.figures import Figures
from abreast.results import store
from abreast.results.schema import FORMAT, Result
from abreast.system.files import open_text
from abreast.system.json_rows import BROKEN, json_rows

MAX_CHARACTERS = 200_000_000


def read(path: Path) -> Figures:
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
    if vllm_bench.kind_of(rows[0]):
        return vllm_bench.figures(rows, path)
    if "benchmarks" in rows[0]:
        return pytest_benchmark.figures(rows[0], path)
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
        found.failed += trial.counters.get("failed", 0) + sum(bool(o.error) for o in trial.outputs)
        found.requests += trial.counters.get("requests", 0) + len(trial.outputs)
    if not found.rounds:
        raise BadInput(f"{path} holds no measurement; give the result of a run or an import.")
    return found
