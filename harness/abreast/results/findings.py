"""The requests that checks make, an engine's answers to them, and what the checks find."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from abreast.results.records import Status
from abreast.results.workload import Workload
from abreast.worker.engine import features_of


class Probe(BaseModel, frozen=True):
    """The fields of the worker's Request."""

    prompt: tuple[int, ...]
    max_tokens: int
    seed: int = 0
    seeded: bool = True
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    n: int = 1
    beam_width: int = 0
    logprobs: int | None = None
    ignore_eos: bool = True
    min_tokens: int = 0
    stop_token_ids: tuple[int, ...] = ()
    stop: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return self.beam_width or self.n

    def needs(self) -> set[str]:
        return features_of(self.settings())

    def settings(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        unsaid = {"prompt"} if self.temperature and self.seeded else {"prompt", "seed"}
        return self.model_dump(exclude=unsaid, exclude_defaults=True)

    def but(self, **changes: Any) -> "Probe":
        return self.model_copy(update=changes)


def as_probes(workload: Workload, sampling: BaseModel) -> list[Probe]:
    settings = sampling.model_dump()
    return [
        Probe(prompt=tuple(r.prompt), max_tokens=r.max_tokens, seed=r.seed, **settings)
        for r in workload.requests
    ]


@dataclass(frozen=True)
class Answer:
    """One sample or beam. None is what the engine does not give."""

    token_ids: list[int]
    index: int = 0
    logprobs: list[float | None] | None = None
    top_logprobs: list[list[tuple[int, float]]] | None = None
    cumulative_logprob: float | None = None
    text: str | None = None
    finish_reason: str | None = None


Answers = list[list[Answer]]  # for each probe, whatever came back for it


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
