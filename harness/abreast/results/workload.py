"""The requests of a case, as a result keeps them."""

import hashlib
import json
from array import array
from collections.abc import Collection
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    PlainSerializer,
    PlainValidator,
)

from abreast.worker.arrivals import Pause
from abreast.worker.engine import EXTRAS, LOGGED, Logged, features_of
from abreast.worker.images import sources_of
from abreast.worker.kinds import Payload
from abreast.worker.spans import Spans

# The mean tokens of a request. An imported trial has them among its counters.
LENGTHS = {"input_len": "prompt", "output_len": "output"}
_MOST_JUDGED = 100_000  # tokens of a trace's prompts


def _to_array(values: Any) -> "array[int]":
    try:
        return array("q", values)
    except (TypeError, OverflowError):
        raise ValueError("should be a list of whole numbers") from None


# A long run holds millions of ids and timestamps; in lists they would take five times the memory.
Integers = Annotated[Any, PlainValidator(_to_array), PlainSerializer(array.tolist)]


def _to_prompt(given: Any) -> Any:
    if isinstance(given, dict):
        return Spans.of(given)
    return given if isinstance(given, Spans) else _to_array(given)


def _from_prompt(prompt: Any) -> Any:
    return asdict(prompt) if isinstance(prompt, Spans) else prompt.tolist()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


# The names under which a log has these settings of a request, and `--drop` takes them.
_AS_LOGGED = {"json_schema": "response_format", "unread_tokens": "cancellation"}
_AS_LOGGED |= {"min_tokens": "stop"}


class Request(BaseModel):
    prompt: Annotated[Any, PlainValidator(_to_prompt), PlainSerializer(_from_prompt)]
    max_tokens: int  # of each sample; 0 if its answer is not read
    seed: int
    after_tokens: int = 0  # it arrives once the others have generated so many
    at_us: int | None = None  # or at this time
    follows: int | None = None  # or as the request at this place ends
    pause: Pause | None = None  # and how much later than that
    sampling: dict[str, Annotated[Any, AfterValidator(_frozen)]] = {}  # its own, over the case's
    samples: int = 1  # of its own. A trial keeps one, and counts the others' tokens
    logged: Logged | None = None  # what a server is sent in the place of all this
    needs: tuple[str, ...] = ()  # what its row asks for that only a server can be sent
    reusable: int = 0  # the tokens at its start that an earlier prompt has too
    chat: str | None = None  # with tools, what a server is sent in the prompt's place, as JSON
    payload: Payload | None = None  # what is sent in the prompt's place, if its kind has that
    lora: str | None = None  # the name of its adapter
    image_chat: str | None = None  # the conversation with images that the prompt was made of
    row: int | None = None  # of the dataset: its line, or its number in a Parquet file

    @property
    def extras(self) -> dict[str, Any]:
        """What it has beside its prompt and its sampling, by the name of the engine's feature."""
        return {name: value for name in EXTRAS if (value := getattr(self, name))}

    @property
    def length(self) -> int:
        """The most tokens that it can come to, with its prompt."""
        return len(self.prompt) + self.max_tokens + int(self.sampling.get("unread_tokens", 0))

    def unhonoured(self, features: Collection[str], ignores: Collection[str]) -> set[str]:
        """Returns what it asks for that a launch with these would not do, as a log names it."""
        own = features_of(self.sampling) if self.sampling else set()
        own |= {"n"} if self.samples > 1 else set()
        if self.logged and LOGGED in features:
            return {*own, *self.needs, *(["model"] if self.lora else [])} & {*ignores}
        own |= self.extras.keys()
        return {*self.needs, *(_AS_LOGGED.get(n, n) for n in own.difference(features))}


class Workload(BaseModel):
    dataset: str
    rows: int | None = None  # in the file
    filtered: dict[str, int] = {}
    digest: str
    requests: list[Request]
    history: list[Request] = []  # answered before each trial, for a proposer to learn from
    shares_prefixes: bool = False  # by design, so that a prefix cache is part of what is measured
    is_private: bool = False  # its prompts are the user's own, so no report may quote them
    unread: list[str] = []  # the fields of a log that mean nothing to an engine without a server
    idle_s: tuple[float, float] | None = None  # all of a file's pauses, and what is left of them

    @classmethod
    def of(cls, requests: list[Request], **origin: Any) -> "Workload":
        """Makes a workload of these requests, with their digest."""
        digest = hashlib.sha256()
        for request in requests:
            asked = request.model_dump(exclude={"row", "reusable"}, exclude_defaults=True)
            digest.update(json.dumps(asked).encode())
        return cls(requests=requests, digest=digest.hexdigest(), **origin)

    def having(self, requests: list[Request]) -> "Workload":
        """Returns a workload of the same origin with other requests."""
        return self.of(requests, **self.model_dump(exclude={"digest", "requests", "history"}))

    def request_name(self, place: int) -> str:
        """Returns what a report calls a request. A private one can be looked up by its row."""
        row = self.requests[place].row if self.is_private else None
        return f"request {place}" + (f" (row {row})" if row else "")

    @property
    def is_timed(self) -> bool:
        return any(request.at_us is not None for request in self.requests)

    @property
    def has_conversations(self) -> bool:
        """Whether any request waits for another."""
        return any(request.follows is not None for request in self.requests)

    @property
    def conversations(self) -> int:
        """How many it has. A request that stands alone counts as one."""
        return sum(request.follows is None for request in self.requests)

    @property
    def replays_conversations(self) -> bool:
        """Whether it has some that a file has recorded."""
        return any(request.pause for request in self.requests)

    @property
    def is_too_long_to_judge(self) -> bool:
        """Whether it is a trace of which only a sample may be spelled out at once."""
        is_trace = bool(self.requests) and isinstance(self.requests[0].prompt, Spans)
        return is_trace and self.prompt_tokens > _MOST_JUDGED

    @property
    def own_settings(self) -> set[str]:
        """The names of the sampling settings that any request brings."""
        return {name for request in self.requests for name in request.sampling}

    @property
    def extras(self) -> set[str]:
        """The names of those that any request has."""
        return {name for request in self.requests for name in request.extras}

    @property
    def images(self) -> list[int]:
        """How many each request has."""
        return [len(sources_of(r.image_chat)) if r.image_chat else 0 for r in self.requests]

    def is_sampled(self, temperature: float) -> bool:
        """Returns whether any request is not greedy, if this is the case's temperature."""
        own = [request.sampling.get("temperature", temperature) for request in self.requests]
        return any(own or [temperature])

    def unhonoured(self, features: Collection[str], ignores: Collection[str]) -> set[str]:
        """Returns what any request asks for that a launch with these would not do."""
        return {name for request in self.requests for name in request.unhonoured(features, ignores)}

    @property
    def prompt_tokens(self) -> int:
        return sum(len(request.prompt) for request in self.requests)

    @property
    def output_tokens(self) -> int:
        return sum(request.max_tokens * request.samples for request in self.requests)

    @property
    def mean_lengths(self) -> dict[str, int]:
        """Its value for each of LENGTHS, if it has requests."""
        totals = zip(LENGTHS, (self.prompt_tokens, self.output_tokens), strict=True)
        return {name: round(total / len(self.requests)) for name, total in totals if total}
