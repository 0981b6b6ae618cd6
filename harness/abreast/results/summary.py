"""The summary of a result, as `--json` prints it. docs/results.md has the keys."""

from typing import Literal, get_args

from pydantic import BaseModel

from abreast.results.blame import Blame
from abreast.results.findings import Evidence
from abreast.results.quality import QualitySummary
from abreast.results.records import Capacity, Interleave, Status
from abreast.results.survey import Coverage, Work
from abreast.stats.launches import Basis
from abreast.stats.ratio import SpeedVerdict

Pair = tuple[float, float]  # the baseline's, then the candidate's


Verdict = Literal["pass", "regression", "inconclusive", "error"]
State = Literal["held", "broken", "excused", "unknown"]
RUNS, FEATURE, COVERAGE = "runs", "feature", "coverage"  # as the names of obligations
# In the order in which a headline names them.
About = Literal[
    "code", "running", "feature", "requests", "lengths", "speed", "cost", "outputs", "equality",
    "quality", "coverage", "gain",
]  # fmt: skip


class MetricSummary(BaseModel):
    """One metric of one case, for the baseline and one candidate."""

    case: str
    name: str
    unit: str
    baseline: float
    candidate: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    verdict: SpeedVerdict | None = None
    baseline_target: str
    candidate_target: str | None = None
    baseline_spread: float | None
    candidate_spread: float | None = None
    rounds: int
    gated: bool = False
    margin: float | None = None  # in a comparison, where it is not the result's own
    launch_speedups: list[float] = []
    launch_rounds: list[int] = []
    round_noise: float | None = None  # of the log ratio, within a launch
    basis: Basis | None = None  # of a comparison's interval
    samples: int | None = None  # in a trial, if they are too few for this percentile
    tokens_per_chunk: float | None = None  # of an ITL, where a server sends several at once


class CheckSummary(BaseModel):
    """One check of one case and target."""

    case: str
    name: str
    status: Status
    detail: str
    target: str
    gated: bool = False
    excuse: str | None = None  # why a failure does not count
    evidence: Evidence | None = None

    @property
    def counts(self) -> bool:
        """Whether it is a failure that makes a regression."""
        return self.gated and self.status == "failed"


class Phase(BaseModel):
    """Prefill or decode, in a mean trial."""

    name: str
    steps: Pair
    ms: Pair

    def step_ms(self) -> Pair:
        """Returns the time of a mean step."""
        old, new = (ms / n if n else 0 for ms, n in zip(self.ms, self.steps, strict=True))
        return old, new


class Hotspot(BaseModel):
    """The own time of an operator or a function under the profiler."""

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
    """What a proposer achieved, as vLLM defines it."""

    case: str
    target: str
    acceptance_rate: float  # of draft tokens
    acceptance_by_position: list[float]  # the share of drafts that got this far
    mean_accepted_length: float
    proposer_step_ms: float | None  # None if the engine does not let it be timed


class Crossover(BaseModel):
    """The speed-up as concurrency grows."""

    series: str
    concurrency: list[int]
    speedups: list[float]
    falls_below_1_at: int | None


class LoadPoint(BaseModel):
    """How a target bore one load."""

    case: str
    target: str
    requests: int  # in all its trials
    failures: dict[str, int]  # by cause
    metrics: dict[str, float]  # means over its trials


class Band(BaseModel):
    """The time to the first token of the requests with so many turns, or tokens of context."""

    first: int
    last: int
    requests: int  # in a trial
    median_ms: float
    p90_ms: float


class SteadyState(BaseModel):
    """The requests that arrived between ramp-up and drain. Each figure is a mean over trials."""

    from_s: float
    to_s: float
    requests: float
    metrics: dict[str, float]


class ConversationFigures(BaseModel):
    """How a target bore a case's conversations."""

    case: str
    target: str
    conversations: int
    median_s: float  # of a whole one, with its think times
    p90_s: float
    waits_s: list[float]  # of each in the workload's order, as a mean over trials
    cache_hit_rate: float | None  # per cent of prompt tokens; None if the target does not tell
    best_hit_rate: float  # of a cache that never evicts
    block_size: int | None  # of the target's cache, if it tells
    best_in_blocks: float | None  # likewise, if the cache keeps only whole blocks
    ttft_by_turn: list[Band]
    ttft_by_context: list[Band]
    steady: SteadyState | None  # None if the trial is all ramp-up and drain


class Configuration(BaseModel):
    """One case of a ranking. Its speed-up and its outputs are against the first case's."""

    case: str
    speedup: float = 1
    interval: tuple[float, float] | None = None
    metrics: dict[str, float]  # means over its trials
    meets_targets: bool | None = None  # None if there are no latency targets
    launches_missing_targets: int = 0
    failed_requests: int
    outputs_compared: int
    outputs_differing: int

    @property
    def is_fit(self) -> bool:
        """Whether it meets the latency targets or, if there are none, fails no request."""
        return not self.failed_requests if self.meets_targets is None else self.meets_targets


class Ranking(BaseModel):
    """Cases that gave one target the same work under other options."""

    metric: str
    launches: int  # of each
    first: str  # in the matrix
    best: str | None  # of those that are fit
    tied: list[str]  # those that are fit, and cannot be told from the best
    configurations: list[Configuration]  # the fastest first


class Obligation(BaseModel):
    """One claim that a pass needs, and what became of it."""

    scenario: str
    name: str  # of a metric or a check, or one of `runs`, `feature`, `coverage` and a few more
    about: About
    state: State
    reason: str
    allowed: bool = False  # unknown, but --allow-inconclusive lets it through


class Summary(BaseModel):
    """The verdict, and all that it rests on."""

    verdict: Verdict
    obligations: list[Obligation] = []
    metrics: list[MetricSummary] = []
    checks: list[CheckSummary] = []
    quality: list[QualitySummary] = []
    warnings: list[str] = []
    cases: list[CaseSummary] = []
    drafting: list[Drafting] = []
    crossovers: list[Crossover] = []
    loads: list[LoadPoint] = []
    conversations: list[ConversationFigures] = []
    rankings: list[Ranking] = []
    capacities: list[Capacity] = []
    work: list[Work] = []
    coverage: Coverage | None = None  # unless the two sides' sources cannot be compared
    blame: list[Blame] = []  # the most costly first
    emulated: bool = False  # if so, no speed is judged
    budget_needed_s: int | None = None

    @property
    def failures(self) -> list[CheckSummary]:
        """The checks that make a regression."""
        return [check for check in self.checks if check.counts]

    def that_are(self, state: State) -> list[Obligation]:
        """Returns the obligations in this state, the most telling first."""
        found = (each for each in self.obligations if each.state == state)
        return sorted(found, key=lambda each: get_args(About).index(each.about))
