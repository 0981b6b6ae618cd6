"""The records that a result is made of. A change that old files would not satisfy needs a new
version of the format: see docs/results.md.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, computed_field

from abreast.results.workload import Integers, Workload

Interleave = Literal["steps", "trials", "launches"]
Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class ImageModel:
    """The facts of an image model that reports show."""

    parameters: int
    classes: int
    grid: int  # codes along a side
    cfg_scale: float
    random_weights: bool


class Launch(BaseModel):
    """One worker process, and the environment it reported."""

    id: int
    target: str
    startup_s: float
    log: str
    version: str | None
    commit: str | None
    source: str
    source_digest: str | None = None  # of the Python files there, as the worker read them
    python: str
    packages: dict[str, str]
    device: str
    device_name: str | None
    can_step: bool = True
    features: list[str] = []
    threads: int | None
    variables: dict[str, str]
    settings: dict[str, Any]


class Pass(BaseModel):
    """One pass of a case's requests through a target."""

    case: str
    target: str
    launch: int


class Warmup(Pass):
    duration_s: float


class Profile(Pass):
    path: str | None
    own_times_s: dict[str, dict[str, float]] = {}  # by kind and name, in a comparison


class Output(BaseModel):
    token_ids: Integers
    times_us: Integers  # from the start of the trial
    arrival_us: int = 0
    text: str | None = None  # from a server, which may give no ids
    error: str | None = None  # the cause, if the request failed

    @property
    def count(self) -> int:
        return len(self.token_ids) or len(self.times_us)


class Trial(Pass):
    block: int = 0
    round: int  # within its block
    duration_s: float
    peak_memory_bytes: int
    peak_device_memory_bytes: int | None
    counters: dict[str, int]
    metrics: dict[str, float]
    outputs: list[Output]  # for each request in turn, its samples or beams
    salt: int | None = None  # if prompts were altered against a server's prefix cache
    failure_details: dict[str, str] = {}  # by cause, what the server first said
    fatal: str | None = None  # why the server could be asked no more

    def wrong_length(self, workload: Workload) -> tuple[int, int, int] | None:
        """The first request with a wrong count of tokens: its index, the count asked, and got."""
        for index, output in enumerate(self.outputs):
            request = index * len(workload.requests) // len(self.outputs)
            if not output.error and output.count != (
                asked := workload.requests[request].max_tokens
            ):
                return request, asked, output.count
        return None


class Block(BaseModel):
    """Closes the rounds of a case on one launch of both sides of a comparison."""

    case: str
    index: int
    interleave: Interleave
    duration_s: float  # on the wall's clock, which the budget is held to


class Picture(BaseModel):
    """A target's images in a case. Differences are from the baseline's, in levels of 255."""

    case: str
    target: str
    decode_s: float  # for all of a trial's images
    mean_pixel_difference: float
    largest_pixel_difference: int
    jpeg: Annotated[str, Field(pattern="^[A-Za-z0-9+/=]+$")]  # the first 16 on a sheet, in base64


class RateTried(BaseModel):
    rate: float  # requests a second
    requests: int
    good_share: float
    met: bool


class Capacity(BaseModel):
    target: str
    tried: list[RateTried]
    client_limited: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate(self) -> float | None:
        return max((own.rate for own in self.tried if own.met), default=None)


class Finished(BaseModel):
    """A case that a resumed run need not measure again."""

    case: str


class Notice(BaseModel):
    text: str


class Skip(BaseModel):
    """A case that a target cannot run, and so none does."""

    case: str
    target: str
    reason: str


Record = Launch | Warmup | Trial | Profile | Block | Capacity | Finished | Notice | Skip
