"""Vectors and scores through a server: OpenAI's embeddings, Jina's reranking and vLLM's own."""

from typing import Any

from ...engine import PAYLOAD, BadOption
from ...http.reply import Malformed
from .payload import SETTINGS, Pooling, flat

# For each task: its endpoint, the list in its answer, and the numbers in an entry of that.
_ENDPOINTS = {
    "embed": ("embeddings", "data", "embedding"),
    "rerank": ("rerank", "results", "relevance_score"),
    "classify": ("/classify", "data", "probs"),
    "token_embed": ("/pooling", "data", "data"),
    "token_classify": ("/pooling", "data", "data"),
}


def features(dialect: str) -> frozenset[str]:
    """Returns those of a server. Only vLLM's is known to cut texts as it is told."""
    return frozenset({PAYLOAD, SETTINGS} if dialect == "vllm" else {PAYLOAD})


def path_of(asked: Pooling) -> str:
    """Returns its endpoint, as `Address.url` takes it."""
    return _ENDPOINTS[asked.task][0]


def fields_of(asked: Pooling, dialect: str, salt: int) -> dict[str, Any]:
    """Returns all of a body but the model. Raises BadOption for what only vLLM can be asked."""
    fields: dict[str, Any] = {"input": asked.texts, "dimensions": asked.dimensions}
    if asked.task == "rerank":
        fields = {"query": asked.query, "documents": asked.texts}
    own = asked.truncation | {"use_activation": asked.use_activation}
    if dialect == "vllm":
        task = asked.task if path_of(asked) == "/pooling" else None
        fields |= own | {"cache_salt": f"abreast-{salt}", "task": task}
    elif names := [name for name, value in own.items() if value is not None]:
        raise BadOption(f"only vLLM's server takes {names[0]}; leave that out")
    return {name: value for name, value in fields.items() if value is not None}


def answers_in(reply: Any, asked: Pooling) -> list[list[float]]:
    """Returns them in the order of the texts. Each must be named once, and ranks must descend."""
    _, entries, numbers = _ENDPOINTS[asked.task]
    found = [(entry["index"], flat(entry[numbers])) for entry in reply[entries]]
    if sorted(index for index, _ in found) != list(range(len(asked.texts))):
        raise Malformed("its entries are not those of the texts")
    scores = [vector for _, vector in found]
    if asked.task == "rerank" and scores != sorted(scores, reverse=True):
        raise Malformed("the best document does not come first")
    return [vector for _, vector in sorted(found)]
