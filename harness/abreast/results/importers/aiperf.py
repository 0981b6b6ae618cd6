"""The `profile_export_aiperf.json` of aiperf, which holds one run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from abreast.errors import BadInput
from abreast.results.importers.figures import OF_SERVING, Amount, Figures, Run, by_case, validated
from abreast.system.dotted import flatten

# Its inter-token latency is a mean for each request, which is TPOT here.
_LATENCIES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
_OF_THE_LOAD = ("concurrency", "rate", "request_rate", "type", "request_rate_mode")


class _Mean(BaseModel):
    avg: Amount = 0


class _Latency(BaseModel):
    unit: Literal["ms"]
    mean: Amount = Field(validation_alias="avg")
    median: Amount = Field(validation_alias="p50")
    p90: Amount
    p95: Amount
    p99: Amount


class _Config(BaseModel):
    """Early releases have `loadgen` and `endpoint.model_names`, and later ones the others."""

    endpoint: dict[str, Any] = {}
    models: dict[str, Any] = {}
    loadgen: dict[str, Any] = {}
    phases: list[dict[str, Any]] = []

    def settings(self) -> Iterator[tuple[str, str]]:
        load = self.phases[-1] if self.phases else self.loadgen
        yield from ((name, str(load[name])) for name in _OF_THE_LOAD if load.get(name))
        yield "endpoint", str(self.endpoint.get("type"))
        yield "streaming", str(bool(self.endpoint.get("streaming")))
        match flatten({"models": self.models, "endpoint": self.endpoint}):
            case {"models.items": [{"name": name}, *_]} | {"endpoint.model_names": [name, *_]}:
                yield "model_id", str(name)


class _File(BaseModel):
    """What was not measured is absent or null. The figures are of the successful requests."""

    input_config: _Config
    start_time: str = ""
    was_cancelled: bool | None = None
    request_count: _Mean | None = None
    error_request_count: _Mean | None = None
    request_throughput: _Mean | None = None
    output_token_throughput: _Mean | None = None
    goodput: _Mean | None = None
    input_sequence_length: _Mean | None = None
    output_sequence_length: _Mean | None = None
    time_to_first_token: _Latency | None = None
    inter_token_latency: _Latency | None = None
    inter_chunk_latency: _Latency | None = None
    request_latency: _Latency | None = None

    def mean(self, name: str) -> float:
        return (getattr(self, name) or _Mean()).avg

    def run(self) -> Run:
        rate, output = self.mean("request_throughput"), self.mean("output_token_throughput")
        lengths = {f"{n}_len": self.mean(f"{n}_sequence_length") for n in ("input", "output")}
        figures = {"request_throughput": rate, "output_throughput": output}
        figures["total_token_throughput"] = output + rate * lengths["input_len"]
        for name, key in _LATENCIES.items():
            statistics = given.model_dump(exclude={"unit"}) if (given := getattr(self, key)) else {}
            figures |= {f"{statistic}_{name}_ms": v for statistic, v in statistics.items()}
        figures = {name: value for name, value in figures.items() if value}
        figures |= {"request_goodput": self.goodput.avg} if self.goodput else {}
        rounded = {name: round(value) for name, value in lengths.items()}
        return Run(figures, dict(self.input_config.settings()), rounded)


def is_aiperfs(row: dict[str, Any]) -> bool:
    """Returns whether a document is any of its exports."""
    return not row.keys().isdisjoint(("input_config", "aiperf_version", "per_combination_metrics"))


def read_aiperf(rows: list[dict[str, Any]], path: Path) -> Figures:
    """Returns the runs of one export, or of several that were joined. Raises BadInput."""
    wanted = "the profile_export_aiperf.json of a run, or several joined with cat"
    files = [validated(_File, row, path, "aiperf", wanted) for row in rows]
    if any(file.was_cancelled or not file.mean("request_count") for file in files):
        raise BadInput(f"{path} holds a run that was cancelled or served nothing; run it again.")
    rounds = by_case(file.run() for file in files)
    found = Figures("aiperf", "serve", OF_SERVING, rounds, files[0].start_time.partition(".")[0])
    found.failed = round(sum(file.mean("error_request_count") for file in files))
    found.requests = found.failed + round(sum(file.mean("request_count") for file in files))
    return found
