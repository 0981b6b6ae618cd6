"""The result format. A change that old files would not satisfy needs a new VERSION."""

from collections.abc import Iterable
from typing import Final, Literal, TypeVar

from pydantic import BaseModel, Field

from abreast.results.findings import CheckSummary, Golden, JudgeRecord
from abreast.results.records import (
    Block,
    Capacity,
    ImageModel,
    Interleave,
    Launch,
    Picture,
    Profile,
    Skip,
    Trial,
    Warmup,
)
from abreast.results.workload import Workload
from abreast.stats.ratio import Verdict
from abreast.worker.engine import Sampling

FORMAT: Final = "abreast-result"
VERSION: Final = 1

Pair = tuple[float, float]  # the baseline's, then the candidate's
Round = tuple[Trial, Trial]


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
    gated: bool = False
    launch_speedups: list[float] = []
    samples: int | None = None  # in a trial, if they are too few for this percentile


class Phase(BaseModel):
    name: str
    steps: Pair
    ms: Pair

    def step_ms(self) -> Pair:
        old, new = (ms / n if n else 0 for ms, n in zip(self.ms, self.steps, strict=True))
        return old, new


class Hotspot(BaseModel):
    kind: str
    name: str
    ms: Pair


class CaseSummary(BaseModel):
    """How a case of a comparison was measured, and what a mean trial is made of."""

    case: str
    interleave: Interleave | None
    launches: int
    rounds: int
    measured_s: float
    round_noise: float | None
    launch_noise: float | None
    phases: list[Phase]
    peak_memory_bytes: Pair
    peak_device_memory_bytes: Pair
    hotspots: list[Hotspot]


class Drafting(BaseModel):
    case: str
    target: str
    acceptance_rate: float  # of draft tokens
    acceptance_by_position: list[float]  # the share of drafts that got this far
    mean_accepted_length: float
    proposer_step_ms: float


class Crossover(BaseModel):
    series: str
    concurrency: list[int]
    speedups: list[float]
    falls_below_1_at: int | None


class LoadPoint(BaseModel):
    case: str
    target: str
    requests: int  # in all its trials
    failures: dict[str, int]  # by cause
    metrics: dict[str, float]  # means over its trials


class Summary(BaseModel):
    verdict: Literal["pass", "regression", "inconclusive", "error"]
    metrics: list[MetricSummary] = []
    checks: list[CheckSummary] = []
    warnings: list[str] = []
    cases: list[CaseSummary] = []
    drafting: list[Drafting] = []
    crossovers: list[Crossover] = []
    loads: list[LoadPoint] = []
    capacities: list[Capacity] = []
    budget_needed_s: int | None = None

    def replace_case(
        self,
        case: str,
        metrics: Iterable[MetricSummary],
        checks: Iterable[CheckSummary],
        cases: Iterable[CaseSummary] = (),
    ) -> None:
        # Each list is replaced in one step: Ctrl-C may come at any line.
        self.metrics = _replaced(self.metrics, case, metrics)
        self.checks = _replaced(self.checks, case, checks)
        self.cases = _replaced(self.cases, case, cases)


_Row = TypeVar("_Row", bound=MetricSummary | CheckSummary | CaseSummary)


def _replaced(rows: list[_Row], case: str, new: Iterable[_Row]) -> list[_Row]:
    place = next((index for index, row in enumerate(rows) if row.case == case), len(rows))
    return [*rows[:place], *new, *(row for row in rows[place:] if row.case != case)]


class GateRecord(BaseModel):
    """The terms of a comparison."""

    metrics: list[str]
    outputs: bool
    budget_s: float
    error_rate: float
    allow_inconclusive: bool
    cases_in_all: int | None = None  # that share the error rate, if others run elsewhere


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
    commit: str | None = None  # of a git ref


class _Stored(BaseModel, extra="allow"):
    """Names only the keys that reports read: a later change to suites must not strand a result."""


class StoredWorkloadSettings(_Stored):
    seed: int
    output_len: int | None
    input_scale: float = 1.0
    concurrency: int | None = None
    history: str = "none"
    category: str | None = None
    output_scale: float
    request_rate: float | None = None
    burstiness: float | str = 1.0
    ramp_to: float | None = None
    time_scale: float = 1.0
    prefix_len: int = 0
    turns: int = 1


class StoredMeasureSettings(_Stored):
    repeats: int
    reset_prefix_cache: bool
    turns: bool = False


class StoredSettings(_Stored):
    workload: StoredWorkloadSettings
    sampling: Sampling
    measure: StoredMeasureSettings
    goodput: dict[str, float | None] = {}
    capacity: dict[str, float] = {}


class CaseRecord(BaseModel):
    name: str
    model: str
    model_revision: str | None
    settings: StoredSettings
    workload: Workload
    image: ImageModel | None = None
    host: Host | None = None  # if it ran on a node of a cluster


class Difference(BaseModel):
    case: str
    target: str
    request: int
    where: str
    shared: str  # the end of what came before
    baseline: str
    candidate: str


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
    gate: GateRecord | None = None  # in a comparison
    checks_only: bool = False
    unpaired: bool = False  # imported from runs made apart
    summary: Summary
    host: Host
    targets: list[TargetRecord] = Field(min_length=1)  # the baseline first
    launches: list[Launch] = []
    warmups: list[Warmup] = []
    profiles: list[Profile] = []
    cases: list[CaseRecord] = Field(min_length=1)
    skips: list[Skip] = []
    blocks: list[Block] = []
    trials: list[Trial] = []
    judges: list[JudgeRecord] = []
    golden: list[Golden] = []
    pictures: list[Picture] = []
    differences: list[Difference] = []
    digest: str | None = None  # of the plan, which a resumed run must share
    finished: list[str] = []  # cases

    @property
    def has_findings(self) -> bool:
        return bool(self.trials or (self.checks_only and self.summary.checks))

    @property
    def family(self) -> int:
        """The figures that are gated together."""
        assert self.gate
        return (self.gate.cases_in_all or len(self.cases)) * len(self.gate.metrics)

    def trials_of(self, case: str, target: str) -> list[Trial]:
        return [trial for trial in self.trials if (trial.case, trial.target) == (case, target)]

    def rounds_by_block(self, case: str) -> list[list[Round]]:
        """A comparison's whole rounds. A block that was cut short counts only if it is alone."""
        ours, theirs = (
            {(trial.block, trial.round): trial for trial in self.trials_of(case, target.name)}
            for target in self.targets
        )
        closed = [block.index for block in self.blocks if block.case == case]
        blocks: dict[int, list[Round]] = {index: [] for index in closed or [0]}
        for place, trial in ours.items():
            if trial.block in blocks and place in theirs:
                blocks[trial.block].append((trial, theirs[place]))
        return [rounds for rounds in blocks.values() if rounds]
