"""A workload: the requests that every target gets, and how they were chosen."""

import hashlib
import json
from array import array
from typing import Annotated, Any

from pydantic import BaseModel, PlainSerializer, PlainValidator


def _to_array(values: Any) -> "array[int]":
    try:
        return array("q", values)
    except (TypeError, OverflowError):
        raise ValueError("should be a list of whole numbers") from None


# A long run holds millions of ids and timestamps; in lists they would take five times the memory.
Integers = Annotated[Any, PlainValidator(_to_array), PlainSerializer(array.tolist)]


class Request(BaseModel):
    prompt: Integers
    max_tokens: int
    seed: int
    after_tokens: int = 0  # it arrives once the others have generated so many
    at_us: int | None = None  # or at this time
    follows: int | None = None  # or as the request at this place ends


class Workload(BaseModel):
    dataset: str
    rows: int | None = None  # in the file
    filtered: dict[str, int] = {}
    digest: str
    requests: list[Request]
    history: list[Request] = []  # answered before each trial, for a proposer to learn from
    shares_prefixes: bool = False  # by design, so that a prefix cache is part of what is measured

    @classmethod
    def of(cls, requests: list[Request], **origin: Any) -> "Workload":
        digest = hashlib.sha256()
        for request in requests:
            digest.update(json.dumps(request.model_dump(exclude_defaults=True)).encode())
        return cls(requests=requests, digest=digest.hexdigest(), **origin)

    def having(self, requests: list[Request]) -> "Workload":
        return self.of(requests, **self.model_dump(exclude={"digest", "requests", "history"}))

    @property
    def is_timed(self) -> bool:
        return any(request.at_us is not None for request in self.requests)

    @property
    def prompt_tokens(self) -> int:
        return sum(len(request.prompt) for request in self.requests)

    @property
    def output_tokens(self) -> int:
        return sum(request.max_tokens for request in self.requests)
