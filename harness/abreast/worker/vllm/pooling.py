"""Vectors and scores from vLLM. Only its calls for a whole batch tokenise and cut the texts."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import vllm

from ..engine import Pooling, Request


def next_call(waiting: Sequence[Request]) -> list[Request]:
    """Returns the first request, and all the others that one call can take with it."""

    def shared(asked: Pooling | None) -> object:
        assert asked
        return asked.truncation, asked.use_activation if asked.task == "rerank" else None

    first = shared(waiting[0].pooling)
    return [request for request in waiting if shared(request.pooling) == first]


def answers(llm: Any, requests: Sequence[Request]) -> Iterator[list[Any]]:
    """Yields a tensor, or a score, for each text of each request."""
    asked = [request.pooling for request in requests if request.pooling]
    pairs, first = [(each, text) for each in asked for text in each.texts], asked[0]
    texts = [text for _, text in pairs]
    terms = {"use_tqdm": False, "tokenization_kwargs": first.truncation or None}
    if first.task == "rerank":
        queries = [each.query for each, _ in pairs]
        found = llm.score(queries, texts, pooling_params=_params(first), **terms)
        vectors = (output.outputs.score for output in found)
    else:
        params = [_params(each) for each, _ in pairs]
        found = llm.encode(texts, params, pooling_task=first.task, **terms)
        vectors = (output.outputs.data for output in found)
    return (list(islice(vectors, len(each.texts))) for each in asked)


def _params(asked: Pooling) -> Any:
    return vllm.PoolingParams(use_activation=asked.use_activation, dimensions=asked.dimensions)
