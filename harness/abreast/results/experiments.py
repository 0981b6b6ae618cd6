"""The files that `calibrate` and `bisect` add to, and resume from."""

from pathlib import Path
from typing import Final, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from abreast.errors import BadInput
from abreast.results.host import Host
from abreast.system.files import open_text

_MARK: Final = "abreast-calibration"
UNCHANGED = "none"  # as a fault
HARMLESS = "harmless"  # as a fault: a change that goes through the whole gate
RIGHT_ENGINE = "harmless"  # as an area


class Comparison(BaseModel):
    """One comparison of a calibration, with the figures of its first gated metric."""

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


class WholeGate(BaseModel):
    """One run of the whole gate that should have passed."""

    change: str | None  # where the harmless change was; None if the sides were the same
    busy: bool
    ended: str
    verdict: Literal["pass", "regression", "inconclusive"]
    has_run: bool  # the changed line
    scenarios: list[str]  # that were timed
    obligations: int
    unmet: list[str]  # those that were broken, or else those that were unknown
    wall_s: float


class Calibration(BaseModel):
    """The comparisons of one target with itself."""

    format: Literal["abreast-calibration"] = _MARK
    version: Literal[1] = 1
    digest: str
    suite: str
    target: str
    model: str
    margin: float
    budget_s: float
    host: Host
    comparisons: list[Comparison] = []
    whole_gates: list[WholeGate] = []


class CheckRun(BaseModel):
    """All checks on one changed engine."""

    change: str
    area: str  # of the fault, or RIGHT_ENGINE
    seed: int
    failed: list[str]
    exact_alarm: bool
    top_5_alarm: bool
    tolerance_used: float  # the largest error that passed, as a share of the tolerance


class CheckCalibration(BaseModel):
    """The runs of the checks on planted faults and on right engines."""

    format: Literal["abreast-calibration-of-checks"] = "abreast-calibration-of-checks"
    version: Literal[1] = 1
    digest: str
    model: str
    runs: list[CheckRun] = []


Mark = Literal["good", "bad", "skipped"]


class BisectionState(BaseModel):
    """What is known of the commits between two ends."""

    format: Literal["abreast-bisection"] = "abreast-bisection"
    version: Literal[1] = 1
    speedup: float | None = None  # of the bad end, if it is slower
    scenario: str | None = None  # in which it is slowest, and which the search follows
    checks: list[str] = []  # that it fails
    marks: dict[str, dict[str, Mark]] = {}  # by symptom and commit


_Stored = TypeVar("_Stored", Calibration, CheckCalibration)


def resume_calibration(fresh: _Stored, path: Path) -> _Stored:
    """Returns the stored one, or `fresh` if there is none. Raises BadInput for another set-up."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return fresh
    stored = load_calibration(type(fresh), path)
    if stored.digest != fresh.digest:
        raise BadInput(
            f"{path} is a calibration of other settings or another machine; repeat its command, "
            "or choose another --output."
        )
    return stored


def load_calibration(kind: type[_Stored], path: Path) -> _Stored:
    """Reads a calibration of this kind. Raises BadInput for anything else."""
    with open_text(path) as file:
        text = file.read()
    try:
        return kind.model_validate_json(text)
    except ValidationError:
        ours = "is damaged, of another kind, or from a later abreast"
        what = ours if _MARK in text[:256] else "is no calibration"
        raise BadInput(f"{path} {what}; choose another --output.") from None
