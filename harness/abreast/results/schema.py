"""The result format. A change that old files would not satisfy needs a new VERSION."""

from typing import Final, Literal

from pydantic import BaseModel, Field

from abreast.checks.outputs import Status
from abreast.measure.records import Launch, Profile, Trial, Warmup
from abreast.stats.ratio import Verdict
from abreast.workload.requests import Workload

FORMAT: Final = "abreast-result"
VERSION: Final = 1


class MetricSummary(BaseModel):
    case: str
    name: str
    unit: str
    baseline: float
    candidate: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    baseline_target: str
    candidate_target: str | None = None
    baseline_spread: float | None
    candidate_spread: float | None = None
    rounds: int


class CheckSummary(BaseModel):
    case: str
    name: str
    status: Status
    detail: str
    target: str


class Summary(BaseModel):
    verdict: Literal["pass", "regression", "inconclusive", "error"]
    metrics: list[MetricSummary] = []
    checks: list[CheckSummary] = []
    warnings: list[str] = []


class Host(BaseModel):
    system: str
    processor: str
    cores: int
    memory_bytes: int
    gpus: list[str]


class TargetRecord(BaseModel):
    name: str
    text: str
    engine: str


class _Stored(BaseModel, extra="allow"):
    """Names only the keys that reports read: a later change to suites must not strand a result."""


class StoredWorkloadSettings(_Stored):
    seed: int
    output_len: int | None
    output_scale: float


class StoredSamplingSettings(_Stored):
    temperature: float


class StoredMeasureSettings(_Stored):
    repeats: int
    reset_prefix_cache: bool


class StoredSettings(_Stored):
    workload: StoredWorkloadSettings
    sampling: StoredSamplingSettings
    measure: StoredMeasureSettings


class CaseRecord(BaseModel):
    name: str
    model: str
    model_revision: str | None
    settings: StoredSettings
    workload: Workload


class Result(BaseModel):
    format: Literal["abreast-result"] = FORMAT
    version: Literal[1] = VERSION
    abreast_version: str
    status: Literal["running", "complete", "interrupted", "failed"]
    started: str
    command: str
    suite: str
    shown_metrics: list[str]
    margin: float
    summary: Summary
    host: Host
    targets: list[TargetRecord] = Field(min_length=1)  # the baseline first
    launches: list[Launch] = []
    warmups: list[Warmup] = []
    profiles: list[Profile] = []
    cases: list[CaseRecord] = Field(min_length=1)
    trials: list[Trial] = []

    def trials_of(self, case: str, target: str) -> list[Trial]:
        return [trial for trial in self.trials if (trial.case, trial.target) == (case, target)]
