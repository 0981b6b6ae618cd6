"""What checking yields. These are stored in results: see docs/results.md before changing one."""

from typing import Any

from pydantic import BaseModel

from abreast.checks.outputs import Status
from abreast.measure.probes import Answer, Answers, Probe


class Evidence(BaseModel):
    """The smallest batch that was found to fail."""

    rule: str
    probes: list[Probe]
    request: int | None
    position: int | None
    context: str | None
    options: dict[str, Any]  # laid over the target's own
    longest_request: int  # that the engine was sized for
    command: str = ""


class CheckSummary(BaseModel):
    case: str
    name: str
    status: Status
    detail: str
    target: str
    gated: bool = False
    excuse: str | None = None  # why a failure does not count
    evidence: Evidence | None = None


class JudgeRecord(BaseModel):
    dtype: str
    reference_dtype: str | None
    reference: str = "transformers"
    tolerance: float
    largest_error: float  # among the log-probabilities within it


class Golden(BaseModel):
    """A batch and its tokens, for a later check to compare with."""

    case: str
    probes: list[Probe]
    token_ids: list[list[list[int]]]  # by request, then by sample

    @classmethod
    def of(cls, case: str, probes: list[Probe], answers: Answers) -> "Golden":
        return cls(
            case=case, probes=probes, token_ids=[[a.token_ids for a in own] for own in answers]
        )

    def answers(self) -> Answers:
        return [[Answer(ids, index) for index, ids in enumerate(own)] for own in self.token_ids]
