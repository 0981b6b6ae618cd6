"""Vectors and scores from vLLM. Only its calls for a whole batch tokenise and cut the texts."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from ...engine import PAYLOAD, Setup
from .payload import SETTINGS, Pooling
from .recipe import recipe_of

FEATURES = frozenset({PAYLOAD, SETTINGS})


def settings(setup: Setup, context: int) -> dict[str, Any]:
    """vLLM is told only what the model's files do not say, so that its reading of them is tried."""
    task, method = setup.terms["task"], setup.terms["method"]
    pooler = {"pooling_type": method.upper()} if method else {}
    pooler |= {"task": task} if task.startswith("token_") else {}
    context = min(context, recipe_of(setup.model).limit or context)
    own = {"pooler_config": pooler} if pooler else {}
    return {"runner": "pooling", "max_model_len": context} | own


def answers(llm: Any, waiting: Mapping[int, Pooling]) -> dict[int, list[Any]]:
    """Returns a tensor, or a score, for each text of each request that is like the first."""
    first = next(iter(waiting.values()))
    asked = {id: each for id, each in waiting.items() if _of_a_call(each) == _of_a_call(first)}
    pairs = [(each, text) for each in asked.values() for text in each.texts]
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
    return {id: list(islice(vectors, len(each.texts))) for id, each in asked.items()}


def _of_a_call(asked: Pooling) -> object:
    return asked.truncation, asked.use_activation if asked.task == "rerank" else None


def _params(asked: Pooling) -> Any:
    import vllm

    return vllm.PoolingParams(use_activation=asked.use_activation, dimensions=asked.dimensions)
