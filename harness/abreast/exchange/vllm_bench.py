"""The JSON of `vllm bench latency`, `throughput` and `serve`."""

import contextlib
from datetime import datetime
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.exchange.figures import Figures
from abreast.results.metrics import METRICS
from abreast.system.text import read_number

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


def kind_of(row: dict[str, Any]) -> str | None:
    return next((kind for key, kind in _MARKS.items() if key in row), None)


def figures(rows: list[dict[str, Any]], path: Path) -> Figures:
    """`--append-result` gives many rows: runs at one load are rounds of one case."""
    kind = str(kind_of(rows[0]))
    if any(kind_of(row) != kind for row in rows):
        raise BadInput(f"{path} mixes kinds of benchmark; give each kind a file of its own.")
    setting = ("model_id", "num_prompts", "num_requests", *_LOAD)
    found = Figures(
        f"vllm bench {kind}", kind, _SHOWN[kind], {}, model=str(rows[0].get("model_id") or "")
    )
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
