"""What measuring yields. These are stored in results: see docs/results.md before changing one."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from abreast.suite.settings import Interleave
from abreast.workload.requests import Integers, Workload


class Launch(BaseModel):
    """One worker process, and the environment it reported."""

    id: int
    target: str
    startup_s: float
    log: str
    version: str | None
    commit: str | None
    source: str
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


class Trial(Pass):
    block: int = 0
    round: int  # within its block
    duration_s: float
    peak_memory_bytes: int
    peak_device_memory_bytes: int | None
    counters: dict[str, int]
    metrics: dict[str, float]
    outputs: list[Output]  # for each request in turn, its samples or beams

    def wrong_length(self, workload: Workload) -> tuple[int, int, int] | None:
        """The first request with a wrong count of tokens: its index, the count asked, and got."""
        for index, output in enumerate(self.outputs):
            request = index * len(workload.requests) // len(self.outputs)
            if len(output.token_ids) != (asked := workload.requests[request].max_tokens):
                return request, asked, len(output.token_ids)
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


class Notice(BaseModel):
    text: str


class Skip(BaseModel):
    """A case that a target cannot run, and so none does."""

    case: str
    target: str
    reason: str


Record = Launch | Warmup | Trial | Profile | Block | Notice | Skip
