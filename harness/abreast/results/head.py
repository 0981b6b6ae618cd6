"""The head of a result: what was asked, of which targets and on which machine, and the answer."""

from datetime import datetime, timezone
from typing import Final, Literal

from pydantic import BaseModel, Field

from abreast import __version__
from abreast.results.cases import CaseRecord
from abreast.results.host import Host
from abreast.results.metrics import METRICS
from abreast.results.summary import MetricSummary, Summary

FORMAT: Final = "abreast-result"
VERSION: Final = 3
BISECT = "abreast bisect"  # the command of each step of a bisection

Kind = Literal["run", "compare", "check", "import"]


class GateRecord(BaseModel):
    """The terms of a comparison."""

    metrics: list[str]
    outputs: bool
    budget_s: float
    error_rate: float
    allow_inconclusive: bool
    require_gain: bool = False
    time_limit_s: float | None = None
    cases_in_all: int | None = None  # that share the error rate, if others run elsewhere


class TargetRecord(BaseModel):
    """A target as the user wrote it."""

    name: str
    text: str
    engine: str
    commit: str | None = None  # of a git ref
    label: str | None = None  # of a git ref, as people name it


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class Head(BaseModel):
    """The keys that come first in the file, so that they can be read without the trials."""

    format: Literal["abreast-result"] = FORMAT
    version: int = Field(default=VERSION, ge=1)
    abreast_version: str = __version__
    kind: Kind
    status: Literal["running", "complete", "interrupted", "failed"] = "running"
    error: str | None = None  # what ended it early
    started: str = Field(default_factory=_now)
    command: str
    suite: str
    shown_metrics: list[str]
    margin: float
    gate: GateRecord | None = None  # if `compare` wrote it
    # An error until it is concluded, so that a file left by a killed run never reads as a pass.
    summary: Summary = Summary(verdict="error")
    host: Host
    targets: list[TargetRecord] = Field(min_length=1)  # the baseline first, except in a check
    cases: list[CaseRecord] = Field(min_length=1)
    digest: str | None = None  # of the plan, which a resumed run must share
    finished: list[str] = []  # the cases that a resumed run leaves alone
    notices: list[str] = []
    is_stripped: bool = False  # of private text, so that its prompts and outputs are stand-ins

    @property
    def is_private(self) -> bool:
        """Whether any of its cases has text of the user's own."""
        return any(case.is_private for case in self.cases)

    @property
    def is_gate(self) -> bool:
        """Whether its verdict can be a regression."""
        return self.kind in ("compare", "check") or self.gate is not None

    @property
    def main(self) -> CaseRecord:
        """The first case, whose settings also give those that hold for the whole run."""
        return self.cases[0]

    @property
    def has_scenarios(self) -> bool:
        """Whether it has cases beside the main one that each time one feature."""
        return not all(case.is_main for case in self.cases)

    def is_cost(self, row: MetricSummary) -> bool:
        """Returns whether a row is of a cost, by its nature or as one of `gate.costs`."""
        return row.name in self.case(row.case).costs or (
            row.name in METRICS and METRICS[row.name].is_cost
        )

    def case(self, name: str) -> CaseRecord:
        """Returns the case of this name."""
        return next(case for case in self.cases if case.name == name)
