"""What a kind's folder gives to each adapter, which therefore names no kind itself."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from ..engine import Setup
from . import Payload

# By request, the engine's own answer to each input of a payload, such as a tensor.
Answered = Mapping[int, Sequence[Any]]


class OfVllm(Protocol):
    """The module vllm.py. The server's adapter imports it too, where there is no vLLM."""

    FEATURES: frozenset[str]  # that the engine then has

    def settings(self, setup: Setup, context: int) -> dict[str, Any]:
        """Returns its arguments of LLM. `context` holds all inputs of the longest request."""

    def answers(self, llm: Any, waiting: Mapping[int, Payload]) -> Answered:
        """Answers the first request, and any others that the same call can take."""


class Loaded(Protocol):
    """A model of transformers, with whatever else a kind needs."""

    model: Any

    def answers(self, waiting: Mapping[int, Payload], batch_size: int) -> Answered:
        """Answers the first request at least."""


class OfTransformers(Protocol):
    """The module transformers.py, which is also the kind's reference."""

    FEATURES: frozenset[str]

    def load(self, folder: str, terms: Mapping[str, Any], device: str, **loading: Any) -> Loaded:
        """`terms` are those of a Setup, and `loading` is for `from_pretrained`."""

    def reference(self, loaded: Any, asked: Sequence[Payload]) -> Iterator[Any]:
        """Yields what the kind's check needs to know of each, fit for JSON."""


class OfServers(Protocol):
    """The module http.py."""

    def features(self, dialect: str) -> frozenset[str]:
        """Returns those that a server of this dialect then has."""

    def path_of(self, asked: Payload) -> str:
        """Returns its endpoint, as `Address.url` takes it."""

    def fields_of(self, asked: Payload, dialect: str, salt: int) -> dict[str, Any]:
        """Returns all of a body but the model. Raises BadOption if it cannot be asked."""

    def answers_in(self, reply: Any, asked: Payload) -> Sequence[Any]:
        """Returns the answer to each input. Raises Malformed, or whatever a lookup raises."""


def of_vllm(kind: str) -> OfVllm:
    """Imports it."""
    return importlib.import_module(f".{kind}.vllm", __package__)


def of_transformers(kind: str) -> OfTransformers:
    """Imports it."""
    return importlib.import_module(f".{kind}.transformers", __package__)


def of_servers(kind: str) -> OfServers:
    """Imports it."""
    return importlib.import_module(f".{kind}.http", __package__)
