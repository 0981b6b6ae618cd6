"""The records that a result is made of. A change that old files would not satisfy needs a new
version of the format: see docs/results.md.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import (
    BaseModel,
    SerializerFunctionWrapHandler,
    computed_field,
    field_serializer,
)

from abreast.results.workload import LENGTHS, Integers, Workload

Interleave = Literal["steps", "trials", "launches", "devices"]
Status = Literal["passed", "failed", "skipped"]
Unit = Literal["token", "character"]
FURTHER_TOKENS = "further_tokens"  # counts those of the samples that a trial does not keep
_ALIKE_LENGTHS = 1.1  # sampled prompts, and outputs that end by themselves, vary a little


def unlike_lengths(ours: Mapping[str, int], theirs: Mapping[str, int]) -> list[str]:
    """Returns those of LENGTHS by which two runs did different work."""
    pairs = {name: sorted([ours.get(name, 0), theirs.get(name, 0)]) for name in LENGTHS}
    return [name for name, (less, more) in pairs.items() if less and more > _ALIKE_LENGTHS * less]


@dataclass(frozen=True)
class ImageModel:
    """The facts of an image model that reports show."""

    parameters: int
    classes: int
    grid: int  # codes along a side
    cfg_scale: float
    random_weights: bool


class Record(BaseModel):
    """Whatever measuring or checking yields, for a result to keep."""

    def supersedes(self, earlier: Any) -> bool:
        """Returns whether it takes the place of an earlier record of its own class."""
        return False


class Launch(Record):
    """One worker process, and the environment it reported."""

    id: int
    target: str
    startup_s: float
    import_s: float = 0  # the part of that which forks of one process share
    log: str
    version: str | None
    commit: str | None
    source: str
    source_digest: str | None = None  # of the Python files there, as the worker read them
    build_digest: str | None = None  # of its binaries
    python: str
    packages: dict[str, str]
    device: str
    device_name: str | None
    can_step: bool = True
    is_traceable: bool = True  # all its Python runs where a trace sees it
    shows_layers: bool = False  # so that a turn can end inside a step
    emulated: bool = False  # under Triton's interpreter: its outputs are real, its times not
    is_lent: bool = False  # it was so only to check a twin, in an environment that is not
    kv_capacity_tokens: int | None = None
    cache_is_rationed: bool = False  # its size follows from sharing the device
    context: int | None = None  # the most that it could be started for, where it says
    is_batch_invariant: bool = False
    features: list[str] = []
    ignores: list[str] = []  # the fields of a log that a server takes, and does not act on
    threads: int | None
    variables: dict[str, str]
    settings: dict[str, Any]


class OfCase(Record):
    """A record that belongs to one case."""

    case: str


class Pass(OfCase):
    """One pass of a case's requests through a target."""

    target: str
    launch: int


class Warmup(Pass):
    """An untimed pass before the trials of a case."""

    duration_s: float


class Profile(Pass):
    """An untimed pass under a profiler."""

    path: str | None
    own_times_s: dict[str, dict[str, float]] = {}  # by kind and name, in a comparison


class Output(BaseModel):
    """One sample or beam of a request in a trial."""

    token_ids: Integers
    times_us: Integers  # from the start of the trial
    arrival_us: int = 0
    text: str | None = None  # from a server, which may give no ids
    calls: list[tuple[str, str]] | None = None  # of tools: each one's name and arguments
    error: str | None = None  # the cause, if the request failed

    @property
    def count(self) -> int:
        """The number of its tokens."""
        return len(self.token_ids) or len(self.times_us)

    def common_unit(self, other: "Output") -> Unit | None:
        """Returns what two outputs can be compared by: ids where both have them, else text."""
        if self.error or other.error:
            return None
        if (self.token_ids and other.token_ids) or self.text is other.text is None:
            return "token"
        return None if None in (self.text, other.text) else "character"

    def difference(self, other: "Output") -> tuple[int, Unit] | None:
        """Returns where two outputs part. None if they do not, or cannot be compared."""
        if not (unit := self.common_unit(other)):
            return None
        ours, theirs = (o.token_ids if unit == "token" else o.text or "" for o in (self, other))
        return None if (place := first_difference(ours, theirs)) is None else (place, unit)


def first_difference(ours: Sequence[object], theirs: Sequence[object]) -> int | None:
    """Returns the first index at which two sequences differ. A shorter one does where it ends."""
    if ours == theirs:
        return None
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(ours), len(theirs)))


class Trial(Pass):
    """A timed pass."""

    block: int = 0
    round: int  # within its block
    duration_s: float
    peak_memory_bytes: int = 0
    peak_device_memory_bytes: int | None = None
    counters: dict[str, int]
    metrics: dict[str, float]
    outputs: list[Output] = []  # for each request in turn, its samples or beams
    # If its own are not stored, `outputs` are those of the target's first trial of the case.
    outputs_left_out: Literal["repeated", "no room"] | None = None
    salt: int | None = None  # if prompts were altered against a server's prefix cache
    failure_details: dict[str, str] = {}  # by cause, what the server first said
    fatal: str | None = None  # why the server could be asked no more

    @field_serializer("outputs", mode="wrap")
    def _unless_left_out(self, outputs: list[Output], dump: SerializerFunctionWrapHandler) -> Any:
        return dump([] if self.outputs_left_out else outputs)

    def keep_one_sample(self, workload: Workload) -> None:
        """Counts the tokens of a request's own further samples, and drops them.

        It keeps the first, or else one whose length is wrong.
        """
        if all(request.samples == 1 for request in workload.requests):
            return
        given, self.outputs = iter(self.outputs), []
        for request in workload.requests:
            samples = list(itertools.islice(given, request.samples))
            kept = next((o for o in samples if o.count != request.max_tokens), samples[0])
            further = sum(each.count for each in samples) - kept.count
            self.counters[FURTHER_TOKENS] = self.counters.get(FURTHER_TOKENS, 0) + further
            self.outputs.append(kept)

    def has_lengths_of(self, other: "Trial") -> bool:
        """Returns whether each request gave as many tokens, or failed alike, in the two."""
        ours, theirs = ([(o.count, o.error) for o in trial.outputs] for trial in (self, other))
        return ours == theirs

    def has_tokens_of(self, other: "Trial") -> bool:
        """Returns whether the two gave the same answers to the same prompts."""
        ours, theirs = (
            [(o.token_ids, o.text, o.calls) for o in trial.outputs] for trial in (self, other)
        )
        return self.salt == other.salt and ours == theirs

    def wrong_length(self, workload: Workload) -> tuple[int, int, int] | None:
        """Returns the first request with a wrong count of tokens, the count asked, and its own."""
        for index, output in enumerate(self.outputs):
            request = index * len(workload.requests) // len(self.outputs)
            asked = workload.requests[request].max_tokens
            if not output.error and output.count != asked:
                return request, asked, output.count
        return None

    @property
    def failed_of_all(self) -> tuple[int, int]:
        """The number of outputs whose request failed, and of all. An import has only the counts."""
        failed = sum(bool(output.error) for output in self.outputs)
        if self.outputs:
            return failed, len(self.outputs)
        return self.counters.get("failed", 0), self.counters.get("requests", 0)

    @property
    def client_is_behind(self) -> bool:
        """Whether our client sent so late, or was so busy, that it shows in the latencies."""
        late_ms = self.counters.get("client_lag_us", 0) / 1000
        busy_s = self.counters.get("client_cpu_us", 0) / 1e6
        waited_ms = self.metrics.get("median_ttft_ms", 0)
        return late_ms > max(5, waited_ms / 20) or 0.2 < self.duration_s < busy_s / 0.9


class Block(OfCase):
    """Closes the rounds of a case on one launch of both sides of a comparison."""

    index: int
    interleave: Interleave
    duration_s: float  # on the wall's clock, which the budget is held to


class UsualNoise(OfCase):
    """A gated metric's noise in this runner's earlier comparisons, as log ratios' deviations."""

    metric: str
    launches: float
    rounds: float
    comparisons: int


class RateTried(BaseModel):
    """One step of a search for capacity."""

    rate: float  # requests a second, or conversations at once
    requests: int
    good_share: float
    met: bool


class Capacity(Record):
    """A search for the highest load that meets the latency targets."""

    target: str
    tried: list[RateTried]
    client_limited: bool = False
    in_conversations: bool = False

    def supersedes(self, earlier: "Capacity") -> bool:
        return self.target == earlier.target

    @property
    def unit(self) -> str:
        """That of its loads."""
        return "conversations at once" if self.in_conversations else "requests/s"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate(self) -> float | None:
        """The highest that met them."""
        return max((step.rate for step in self.tried if step.met), default=None)


class Finished(OfCase):
    """A case that a resumed run need not measure again."""


class Notice(Record):
    """A warning about something that no other record shows."""

    text: str
