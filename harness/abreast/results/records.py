"""The records that a result is made of. A change that old files would not satisfy needs a new
version of the format: see docs/results.md.
"""

import hashlib
import itertools
import json
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    computed_field,
    field_serializer,
)

from abreast.worker.arrivals import Pause
from abreast.worker.engine import EXTRAS, LOGGED, Logged, Pooling, features_of
from abreast.worker.images import sources_of
from abreast.worker.spans import Spans

Interleave = Literal["steps", "trials", "launches", "devices"]
Status = Literal["passed", "failed", "skipped"]
Unit = Literal["token", "character"]
# The mean tokens of a request. An imported trial has them among its counters.
LENGTHS = {"input_len": "prompt", "output_len": "output"}
FURTHER_TOKENS = "further_tokens"  # counts those of the samples that a trial does not keep
_MOST_JUDGED = 100_000  # tokens of a trace's prompts
_ALIKE_LENGTHS = 1.1  # sampled prompts, and outputs that end by themselves, vary a little


def unlike_lengths(ours: Mapping[str, int], theirs: Mapping[str, int]) -> list[str]:
    """Returns those of LENGTHS by which two runs did different work."""
    pairs = {name: sorted([ours.get(name, 0), theirs.get(name, 0)]) for name in LENGTHS}
    return [name for name, (less, more) in pairs.items() if less and more > _ALIKE_LENGTHS * less]


def _to_array(values: Any) -> "array[int]":
    try:
        return array("q", values)
    except (TypeError, OverflowError):
        raise ValueError("should be a list of whole numbers") from None


# A long run holds millions of ids and timestamps; in lists they would take five times the memory.
Integers = Annotated[Any, PlainValidator(_to_array), PlainSerializer(array.tolist)]


def _to_prompt(given: Any) -> Any:
    if isinstance(given, dict):
        return Spans.of(given)
    return given if isinstance(given, Spans) else _to_array(given)


def _from_prompt(prompt: Any) -> Any:
    return asdict(prompt) if isinstance(prompt, Spans) else prompt.tolist()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


# The names under which a log has these settings of a request, and `--drop` takes them.
_AS_LOGGED = {"json_schema": "response_format", "unread_tokens": "cancellation"}
_AS_LOGGED |= {"min_tokens": "stop"}


class Request(BaseModel):
    prompt: Annotated[Any, PlainValidator(_to_prompt), PlainSerializer(_from_prompt)]
    max_tokens: int  # of each sample; 0 if its answer is not read
    seed: int
    after_tokens: int = 0  # it arrives once the others have generated so many
    at_us: int | None = None  # or at this time
    follows: int | None = None  # or as the request at this place ends
    pause: Pause | None = None  # and how much later than that
    sampling: dict[str, Annotated[Any, AfterValidator(_frozen)]] = {}  # its own, over the case's
    samples: int = 1  # of its own. A trial keeps one, and counts the others' tokens
    logged: Logged | None = None  # what a server is sent in the place of all this
    needs: tuple[str, ...] = ()  # what its row asks for that only a server can be sent
    reusable: int = 0  # the tokens at its start that an earlier prompt has too
    chat: str | None = None  # with tools, what a server is sent in the prompt's place, as JSON
    pooling: Pooling | None = None  # what is sent in the prompt's place, for vectors or scores
    lora: str | None = None  # the name of its adapter
    image_chat: str | None = None  # the conversation with images that the prompt was made of
    row: int | None = None  # of the dataset: its line, or its number in a Parquet file

    @property
    def extras(self) -> dict[str, Any]:
        """What it has beside its prompt and its sampling, by the name of the engine's feature."""
        return {name: value for name in EXTRAS if (value := getattr(self, name))}

    @property
    def length(self) -> int:
        """The most tokens that it can come to, with its prompt."""
        return len(self.prompt) + self.max_tokens + int(self.sampling.get("unread_tokens", 0))

    def unhonoured(self, launch: "Launch") -> set[str]:
        """Returns what it asks for that a target would not do, under the names of a log."""
        own = features_of(self.sampling) if self.sampling else set()
        own |= {"n"} if self.samples > 1 else set()
        if self.logged and LOGGED in launch.features:
            return {*own, *self.needs, *(["model"] if self.lora else [])} & {*launch.ignores}
        own |= self.extras.keys()
        return {*self.needs, *(_AS_LOGGED.get(n, n) for n in own.difference(launch.features))}


class Workload(BaseModel):
    dataset: str
    rows: int | None = None  # in the file
    filtered: dict[str, int] = {}
    digest: str
    requests: list[Request]
    history: list[Request] = []  # answered before each trial, for a proposer to learn from
    shares_prefixes: bool = False  # by design, so that a prefix cache is part of what is measured
    is_private: bool = False  # its prompts are the user's own, so no report may quote them
    unread: list[str] = []  # the fields of a log that mean nothing to an engine without a server
    idle_s: tuple[float, float] | None = None  # all of a file's pauses, and what is left of them

    @classmethod
    def of(cls, requests: list[Request], **origin: Any) -> "Workload":
        """Makes a workload of these requests, with their digest."""
        digest = hashlib.sha256()
        for request in requests:
            asked = request.model_dump(exclude={"row", "reusable"}, exclude_defaults=True)
            digest.update(json.dumps(asked).encode())
        return cls(requests=requests, digest=digest.hexdigest(), **origin)

    def having(self, requests: list[Request]) -> "Workload":
        """Returns a workload of the same origin with other requests."""
        return self.of(requests, **self.model_dump(exclude={"digest", "requests", "history"}))

    def request_name(self, place: int) -> str:
        """Returns what a report calls a request. A private one can be looked up by its row."""
        row = self.requests[place].row if self.is_private else None
        return f"request {place}" + (f" (row {row})" if row else "")

    @property
    def is_timed(self) -> bool:
        return any(request.at_us is not None for request in self.requests)

    @property
    def has_conversations(self) -> bool:
        """Whether any request waits for another."""
        return any(request.follows is not None for request in self.requests)

    @property
    def replays_conversations(self) -> bool:
        """Whether it has some that a file has recorded."""
        return any(request.pause for request in self.requests)

    @property
    def is_too_long_to_judge(self) -> bool:
        """Whether it is a trace of which only a sample may be spelled out at once."""
        is_trace = bool(self.requests) and isinstance(self.requests[0].prompt, Spans)
        return is_trace and self.prompt_tokens > _MOST_JUDGED

    @property
    def own_settings(self) -> set[str]:
        """The names of the sampling settings that any request brings."""
        return {name for request in self.requests for name in request.sampling}

    @property
    def extras(self) -> set[str]:
        """The names of those that any request has."""
        return {name for request in self.requests for name in request.extras}

    @property
    def images(self) -> list[int]:
        """How many each request has."""
        return [len(sources_of(r.image_chat)) if r.image_chat else 0 for r in self.requests]

    def is_sampled(self, temperature: float) -> bool:
        """Returns whether any request is not greedy, if this is the case's temperature."""
        own = [request.sampling.get("temperature", temperature) for request in self.requests]
        return any(own or [temperature])

    def unhonoured(self, launch: "Launch") -> set[str]:
        """Returns what any request brings that a target cannot be asked for."""
        return {name for request in self.requests for name in request.unhonoured(launch)}

    @property
    def prompt_tokens(self) -> int:
        return sum(len(request.prompt) for request in self.requests)

    @property
    def output_tokens(self) -> int:
        return sum(request.max_tokens * request.samples for request in self.requests)

    @property
    def mean_lengths(self) -> dict[str, int]:
        """Its value for each of LENGTHS, if it has requests."""
        totals = zip(LENGTHS, (self.prompt_tokens, self.output_tokens), strict=True)
        return {name: round(total / len(self.requests)) for name, total in totals if total}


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
