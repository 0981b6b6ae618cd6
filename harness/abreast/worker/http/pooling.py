"""Vectors and scores through a server: OpenAI's embeddings, Jina's reranking and vLLM's own."""

import json
from typing import Any

from ..engine import BadOption, Completion, Pooling, Request
from .address import excerpt
from .connection import Transfer
from .reply import Malformed
from .trial import ServerTrial

# For each task: its endpoint, the list in its answer, and the numbers in an entry of that.
_ENDPOINTS = {
    "embed": ("embeddings", "data", "embedding"),
    "rerank": ("rerank", "results", "relevance_score"),
    "classify": ("/classify", "data", "probs"),
    "token_embed": ("/pooling", "data", "data"),
    "token_classify": ("/pooling", "data", "data"),
}


def path_of(asked: Pooling) -> str:
    """Returns its endpoint, as `Address.url` takes it."""
    return _ENDPOINTS[asked.task][0]


def fields_of(asked: Pooling, is_vllm: bool, salt: int) -> dict[str, Any]:
    """Returns all of a body but the model. Raises BadOption for what only vLLM can be asked."""
    fields: dict[str, Any] = {"input": asked.texts, "dimensions": asked.dimensions}
    if asked.task == "rerank":
        fields = {"query": asked.query, "documents": asked.texts}
    own = asked.truncation | {"use_activation": asked.use_activation}
    if is_vllm:
        task = asked.task if path_of(asked) == "/pooling" else None
        fields |= own | {"cache_salt": f"abreast-{salt}", "task": task}
    elif names := [name for name, value in own.items() if value is not None]:
        raise BadOption(f"only vLLM's server takes {names[0]}; leave that out")
    return {name: value for name, value in fields.items() if value is not None}


class PoolingTrial(ServerTrial):
    """Each request has one answer, which comes whole and counts as one token."""

    def __init__(self, *terms: Any) -> None:
        super().__init__(*terms)
        self._done: list[Completion] = []

    def _settle(self, request: Request, transfer: Transfer) -> None:
        assert request.pooling
        body = b"".join(data for _, data in transfer.reads).decode(errors="replace")
        if transfer.broken or transfer.status != 200:
            self._fail(request, transfer.broken or f"HTTP {transfer.status}", excerpt(body))
            return
        try:
            vectors = _vectors(json.loads(body), request.pooling)
        except Malformed as error:
            self._fail(request, "malformed answer", str(error))
            return
        except (ValueError, LookupError, TypeError, RecursionError):
            self._fail(request, "malformed answer", excerpt(body))
            return
        arrival_us, end_us = self._arrivals.arrived_us[request.id], transfer.reads[-1][0] // 1000
        self._outputs[request.id] = {
            "token_ids": [0],
            "times_us": [end_us],
            "arrival_us": arrival_us,
        }
        self._counters.update(steps=1, vectors=len(vectors))
        if request.detailed:
            self._done.append(Completion(id=request.id, token_ids=[], vectors=vectors))

    def _answers(self) -> list[Completion]:
        return self._done


def _vectors(answer: Any, asked: Pooling) -> list[list[float]]:
    """Returns them in the order of the texts. Each must be named once, and ranks must descend."""
    _, entries, numbers = _ENDPOINTS[asked.task]
    found = [(entry["index"], _flat(entry[numbers])) for entry in answer[entries]]
    if sorted(index for index, _ in found) != list(range(len(asked.texts))):
        raise Malformed("its entries are not those of the texts")
    scores = [vector for _, vector in found]
    if asked.task == "rerank" and scores != sorted(scores, reverse=True):
        raise Malformed("the best document does not come first")
    return [vector for _, vector in sorted(found)]


def _flat(numbers: Any) -> list[float]:
    if isinstance(numbers, list):
        return [value for each in numbers for value in _flat(each)]
    return [float(numbers)]
