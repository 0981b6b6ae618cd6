"""The JSON of `vllm bench` and of SGLang's `bench_serving`, with a row for each run."""

import contextlib
import re
from datetime import datetime
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.private.vault import HIDDEN
from abreast.results.importers.figures import OF_SERVING, Figures, Run, by_case
from abreast.results.metrics import METRICS, PERCENTILES
from abreast.system.sealing import SEAL, sealed_option

Row = dict[str, Any]

_SHOWN = {
    "serve": OF_SERVING,
    "throughput": ["total_token_throughput", "request_throughput"],
    "latency": ["mean_e2el_ms", "median_e2el_ms", "p99_e2el_ms"],
}
_MARKS = {
    "request_throughput": "serve",
    "tokens_per_second": "throughput",
    "avg_latency": "latency",
}
_SGLANGS_NAMES = {"total_token_throughput": "total_throughput"}
_SGLANGS_NAMES |= {"mean_accepted_length": "accept_length"}
_SGLANGS_NAMES |= {f"{s}_e2el_ms": f"{s}_e2e_latency_ms" for s in ("mean", *PERCENTILES)}
_TOTALS = {"input_len": "total_input_tokens", "output_len": "total_output_tokens"}
# Any other key is a setting or a label, since both tools let users add their own.
_OUTCOME = re.compile(
    r"(mean|median|std|min|max|p[\d.]+)_\w+_ms|\w*(throughput|goodput|_per_s|_per_second)\w*"
    r"|(total|spec_decode|diffusion)_\w+|probe_(completed|failed|\w+_ms)|completed"
    r"|failed|duration|elapsed_time|avg_latency|rtfx|date"
    r"|concurrency|max_concurrent_requests|accept_length|run_number"
)
# Among an SGLang server's facts, those that change with each launch.
_OF_A_LAUNCH = re.compile(r"\w*(port|seed)|max_total_num_tokens|max_req_input_len")


def is_bench_run(row: Row) -> bool:
    """Returns whether a row is as one of the two tools writes it."""
    return _kind_of(row) is not None


def read_bench_runs(rows: list[Row], path: Path) -> Figures:
    """Runs with the same settings and lengths become rounds of one case. Raises BadInput."""
    kind = str(_kind_of(rows[0]))
    if any((_kind_of(row), _is_sglangs(row)) != (kind, _is_sglangs(rows[0])) for row in rows):
        raise BadInput(f"{path} mixes kinds of benchmark; give each kind a file of its own.")
    tool = "SGLang's bench_serving" if _is_sglangs(rows[0]) else f"vllm bench {kind}"
    runs = (Run(_metrics(kind, row, path), _settings(row), _lengths(row, path)) for row in rows)
    found = Figures(tool, kind, _SHOWN[kind], by_case(runs))
    for row in rows:
        completed = round(_number(row, "completed", path) or 0)
        asked = round(_number(row, "num_prompts", path) or 0) if "completed" in row else 0
        failed = max(round(_number(row, "failed", path) or 0), asked - completed)
        found.failed, found.requests = found.failed + failed, found.requests + completed + failed
    with contextlib.suppress(ValueError):
        found.started = datetime.strptime(str(rows[0].get("date")), "%Y%m%d-%H%M%S").isoformat()
    return found


def _is_sglangs(row: Row) -> bool:
    return "median_e2e_latency_ms" in row


def _kind_of(row: Row) -> str | None:
    marked = (kind for key, kind in _MARKS.items() if key in row)
    return "serve" if _is_sglangs(row) else next(marked, None)


def _settings(row: Row) -> dict[str, str]:
    server = row["server_info"] if isinstance(row.get("server_info"), dict) else {}
    given = {key: value for key, value in server.items() if not _OF_A_LAUNCH.fullmatch(key)} | row
    settings = {
        key: f"{value:g}" if isinstance(value, float) else str(value)
        for key, value in given.items()
        if not (key in METRICS or _OUTCOME.fullmatch(key) or isinstance(value, list | dict))
    }
    # A key that was renewed between two runs does not make them two cases.
    return {key: SEAL.sub(HIDDEN, sealed_option(key, value)) for key, value in settings.items()}


def _lengths(row: Row, path: Path) -> dict[str, int]:
    totals = {name: _number(row, key, path) for name, key in _TOTALS.items()}
    count = _number(row, "completed", path)
    return {name: round(total / count) for name, total in totals.items() if total and count}


def _metrics(kind: str, row: Row, path: Path) -> dict[str, float]:
    sources = {name: (name, 1) for name in METRICS}
    if "spec_decode_acceptance_length" in row:
        sources["mean_accepted_length"] = ("spec_decode_acceptance_length", 1)
    if _is_sglangs(row):
        sources |= {name: (key, 1) for name, key in _SGLANGS_NAMES.items()}
    elif kind == "throughput":  # its tokens include the prompts'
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


def _number(row: Row, key: str, path: Path) -> float | None:
    if row.get(key) is None or row[key] != row[key]:  # NaN, of a run with no second token
        return None
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(str(row[key]))) < 1e19:
            return value
    raise BadInput(f"{path}: {key} is not a number of 0 or more; write the file again.")
