"""The calibration file: the set-up, and each comparison that has ended under it."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Final, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from abreast.errors import BadInput
from abreast.plan.cases import PlannedCase
from abreast.results.schema import Host
from abreast.system.files import open_text, write_atomically

FORMAT: Final = "abreast-calibration"
UNCHANGED = "none"
_NOT_TIMED = {"description", "stand_in", "checks", "waivers"}


class Comparison(BaseModel):
    """The figures are those of the first case's first gated metric."""

    fault: str
    busy: bool
    ended: str
    engine_version: str | None
    verdict: Literal["pass", "regression", "inconclusive"]
    speedup: float
    interval: tuple[float, float] | None
    launch_speedups: list[float]
    measured_s: float
    round_noise: float | None
    launch_noise: float | None
    # For each case, the seconds of the baseline's runs and then of the candidate's.
    back_to_back_s: list[tuple[list[float], list[float]]]


class Calibration(BaseModel):
    format: Literal["abreast-calibration"] = FORMAT
    version: Literal[1] = 1
    digest: str
    suite: str
    target: str
    model: str
    margin: float
    budget_s: float
    host: Host
    comparisons: list[Comparison] = []


class CheckRun(BaseModel):
    change: str
    area: str  # of the fault, or "harmless"
    seed: int
    failed: list[str]
    exact_alarm: bool
    top_5_alarm: bool
    tolerance_used: float  # the largest error that passed, as a share of the tolerance


class CheckCalibration(BaseModel):
    format: Literal["abreast-calibration-of-checks"] = "abreast-calibration-of-checks"
    version: Literal[1] = 1
    digest: str
    model: str
    runs: list[CheckRun] = []


_Stored = TypeVar("_Stored", Calibration, CheckCalibration)


def digest(target: str, cases: Sequence[PlannedCase], host: Host) -> str:
    """Of all that must be the same for comparisons to be counted together."""
    settings = [
        (
            case.settings.model_dump(exclude=_NOT_TIMED, exclude_defaults=True),
            case.workload.digest,
        )
        for case in cases
    ]
    setup = [target, settings, host.processor, host.cores, host.gpus]
    return hashlib.sha256(json.dumps(setup, sort_keys=True).encode()).hexdigest()


def resume(fresh: _Stored, path: Path) -> _Stored:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return fresh
    stored = _read(type(fresh), path)
    if stored.digest != fresh.digest:
        raise BadInput(
            f"{path} is a calibration of other settings or another machine; repeat its command, "
            "or choose another --output."
        )
    return stored


def load(path: Path) -> Calibration:
    return _read(Calibration, path)


def _read(kind: type[_Stored], path: Path) -> _Stored:
    with open_text(path) as file:
        text = file.read()
    try:
        return kind.model_validate_json(text)
    except ValidationError:
        what = (
            "is damaged, of another kind, or from a later abreast"
            if FORMAT in text[:256]
            else "is no calibration"
        )
        raise BadInput(f"{path} {what}; choose another --output.") from None


def save(calibration: BaseModel, path: Path) -> None:
    write_atomically(path, calibration.model_dump_json().encode() + b"\n")
