"""The interface between a worker and an engine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Setup:
    """What an engine needs to know to choose its settings."""

    model: str  # a local folder
    seed: int
    num_requests: int
    longest_request: int  # prompt and output tokens
    total_tokens: int
    prefix_caching: bool
    engines_loaded: int  # this one included: they share the device's memory


@dataclass(frozen=True)
class Request:
    """Asks for exactly `max_tokens` tokens: end-of-sequence is a token like any other."""

    id: int
    prompt: list[int]
    max_tokens: int
    seed: int
    temperature: float
    top_p: float
    top_k: int


class Emit(Protocol):
    def __call__(self, new: Iterable[tuple[int, Sequence[int]]], prefill: bool = False) -> None:
        """Takes the new token ids of one forward pass, by request id.

        Pass `prefill` if it worked on a prompt without finishing it. In a comparison, the call
        may last for the other side's turn.
        """


class Engine(Protocol):
    """An engine whose work goes on while its process group is stopped sets `can_step = False`."""

    package: str  # the imported package whose version and commit go into the result
    device: str

    def __init__(self, options: dict[str, Any]) -> None:
        """Check the options. No model is loaded yet."""

    def start(self, setup: Setup) -> dict[str, Any]:
        """Load the model, and return the settings in force."""

    def add_request(self, request: Request) -> None: ...

    def has_work(self) -> bool: ...

    def step(self, emit: Emit) -> None:
        """Do the least work that the engine can, and call `emit` as each forward pass ends."""

    def reset(self, keep_prefix_cache: bool) -> None:
        """Forget earlier trials."""

    def counters(self) -> dict[str, int]:
        """Counts since the last reset."""


class UnknownName(Exception):
    """The harness words the message, with the nearest valid name."""

    def __init__(self, what: str, name: str, valid: Iterable[str]) -> None:
        super().__init__(f"unknown {what} {name!r}")
        self.name = name
        self.valid = sorted(valid)


class BadOption(Exception):
    """An option that exists but cannot be used. The message names the cause and the fix."""


def check_names(options: Iterable[str], valid: Iterable[str], prefix: str = "") -> None:
    valid = set(valid)
    for name in options:
        if name not in valid:
            raise UnknownName("option", prefix + name, (prefix + known for known in valid))
