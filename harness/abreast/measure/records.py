"""What measuring yields. These are stored in results: see docs/results.md before changing one."""

from typing import Any

from pydantic import BaseModel

from abreast.workload.requests import Integers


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
    path: str


class Output(BaseModel):
    token_ids: Integers
    times_us: Integers  # from the start of the trial, when every request arrives


class Trial(Pass):
    round: int
    duration_s: float
    peak_memory_bytes: int
    peak_device_memory_bytes: int | None
    counters: dict[str, int]
    metrics: dict[str, float]
    outputs: list[Output]


Record = Launch | Warmup | Trial | Profile
