"""The requests that checks make, and an engine's answers. Probes are stored in results."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from abreast.worker.engine import features_of
from abreast.workload.requests import Workload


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
