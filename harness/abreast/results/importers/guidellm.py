"""The JSON of guidellm, with a benchmark for each load. Its layout changed in 0.4."""

from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from abreast.errors import BadInput
from abreast.results.importers.figures import OF_SERVING, Amount, Figures, Run, by_case, validated

_THROUGHPUTS = {
    "request_throughput": "requests_per_second",
    "output_throughput": "output_tokens_per_second",
    "total_token_throughput": "tokens_per_second",
}
# Its inter-token latency is a mean for each request, which is TPOT here. Its own time per output
# token includes the first token, and is left out.
_LATENCIES = {
    "ttft": ("time_to_first_token_ms", 1),
    "tpot": ("inter_token_latency_ms", 1),
    "e2el": ("request_latency", 1000),
}
_LENGTHS = {"input_len": "prompt_token_count", "output_len": "output_token_count"}


def _at(*paths: str, **more: Any) -> Any:
    choices = (AliasPath(*path.split(".")) for path in paths)
    return Field(validation_alias=AliasChoices(*choices), **more)


class _Distribution(BaseModel):
    """Of the successful requests. What was not measured is 0."""

    mean: Amount = _at("successful.mean")
    median: Amount = _at("successful.median")
    p90: Amount = _at("successful.percentiles.p90")
    p95: Amount = _at("successful.percentiles.p95")
    p99: Amount = _at("successful.percentiles.p99")


class _Metrics(BaseModel):
    requests_per_second: _Distribution
    output_tokens_per_second: _Distribution
    tokens_per_second: _Distribution
    time_to_first_token_ms: _Distribution
    inter_token_latency_ms: _Distribution
    request_latency: _Distribution
    prompt_token_count: _Distribution
    output_token_count: _Distribution


class _Strategy(BaseModel):
    type_: str
    streams: int | None = None
    rate: Amount | None = None

    def __str__(self) -> str:
        level = self.streams or self.rate
        return f"{self.type_}@{level:.4g}" if level else self.type_


class _Benchmark(BaseModel):
    strategy: _Strategy = _at("config.strategy", "args.strategy")
    model: str | None = _at("config.backend.model", "worker.backend_model", default=None)
    successful: int = _at("metrics.request_totals.successful", "request_totals.successful")
    errored: int = _at("metrics.request_totals.errored", "request_totals.errored")
    start_time: float = Field(ge=0, lt=1e11)
    metrics: _Metrics

    def run(self) -> Run:
        given = self.metrics.model_dump()
        figures = {name: given[key]["mean"] for name, key in _THROUGHPUTS.items()}
        for name, (key, scale) in _LATENCIES.items():
            figures |= {f"{statistic}_{name}_ms": v * scale for statistic, v in given[key].items()}
        settings = {"load": str(self.strategy)} | ({"model_id": self.model} if self.model else {})
        lengths = {name: round(given[key]["mean"]) for name, key in _LENGTHS.items()}
        return Run({name: value for name, value in figures.items() if value}, settings, lengths)


class _File(BaseModel):
    benchmarks: list[_Benchmark] = Field(min_length=1)


def is_guidellms(row: dict[str, Any]) -> bool:
    """Returns whether a document is one of its reports. pytest-benchmark has `benchmarks` too."""
    match row:
        case {"metadata": {"guidellm_version": _}} | {"benchmarks": [{"metrics": _}, *_]}:
            return True
    return False


def read_guidellm(rows: list[dict[str, Any]], path: Path) -> Figures:
    """Returns a case for each load. Raises BadInput.

    A request that was still under way at the end counts neither as served nor as failed.
    """
    files = (validated(_File, row, path, "guidellm", "its benchmarks.json") for row in rows)
    benchmarks = [benchmark for file in files for benchmark in file.benchmarks]
    for each in (each for each in benchmarks if not each.successful):
        raise BadInput(
            f"In {path}, no request succeeded at the load {each.strategy}; run it again."
        )
    rounds = by_case((each.run() for each in benchmarks), always="load")
    started = datetime.fromtimestamp(round(benchmarks[0].start_time), timezone.utc).isoformat()
    found = Figures("guidellm", "serve", OF_SERVING, rounds, started)
    found.failed = sum(each.errored for each in benchmarks)
    found.requests = found.failed + sum(each.successful for each in benchmarks)
    return found
