"""What the body of an OpenAI request asks for beside its prompt: sampling, a format and tools."""

import json
import math
import re
from dataclasses import fields as fields_of
from typing import Any

from abreast.worker.engine import ANY_OBJECT, Sampling
from abreast.workload.fields import Fields
from abreast.workload.headers import plain
from abreast.workload.numbers import read_number
from abreast.workload.rows import Unusable

_KEPT = {"temperature", "top_p", "top_k", "min_p", "logprobs", "n"}
_KEPT |= {"presence_penalty", "frequency_penalty", "repetition_penalty"}
_BOUNDS = {each.name: each.metadata for each in fields_of(Sampling) if each.name in _KEPT}
_TASKS = {name: name for name in ("embed", "rerank", "classify")}  # by their endpoints
_WHOLE = ("top_k", "logprobs", "n")
# All that `own_sampling` reads.
SAMPLING = (*_BOUNDS, "top_logprobs", "response_format", "seed", "stop", "logit_bias")
_OTHER_ENDPOINT = re.compile(
    r"(^|/v\d+)/(embed|rerank|score|classify|pooling|moderat|audio|images)"
)


def pooling_task(fields: Fields) -> str | None:
    """Returns the task of a request that plainly asks for vectors or scores."""
    if "query" in fields and "documents" in fields:
        return "rerank"
    return _TASKS.get(_other_endpoint(fields), "embed" if "encodingformat" in fields else None)


def check_it_generates(fields: Fields) -> None:
    """Raises Unusable for a request that asks for vectors, scores or anything else but text."""
    if pooling_task(fields) or _other_endpoint(fields):
        raise Unusable("a request that generates no text, such as one for embeddings")


def _other_endpoint(fields: Fields) -> str:
    places = (str(fields.peek(name)) for name in ("url", "endpoint", "path"))
    return next((found[2] for found in map(_OTHER_ENDPOINT.search, places) if found), "")


def own_sampling(fields: Fields) -> dict[str, Any]:
    """Returns the fields of Sampling that a row sets, and its `seed`. Raises Unusable."""
    given = {name: fields.take(plain(name)) for name in _BOUNDS if plain(name) in fields}
    if isinstance(given.get("logprobs"), bool):  # as a chat request has it
        count = fields.take("toplogprobs") or 0
        given["logprobs"] = count if given["logprobs"] else ""
    elif isinstance(given.get("logprobs"), list | dict):  # those of a logged reply
        del given["logprobs"]
    found: dict[str, Any] = {n: _setting(n, value) for n, value in given.items() if value != ""}
    if stop := _stop(fields.take("stop")):
        found["stop"] = stop
    if bias := fields.take("logitbias"):
        found["logit_bias"] = _bias(bias)
    if schema := _schema(fields):
        found["json_schema"] = schema
    if type(seed := fields.peek("seed")) is int and 0 <= seed < 2**31:
        found["seed"] = fields.take("seed")
    return found


def chat_with_tools(fields: Fields, messages: list[Any]) -> str | None:
    """Returns the conversation and its tools as JSON, if it has tools or has called one."""
    if not (fields.peek("tools") or any(message.get("tool_calls") for message in messages)):
        return None
    if not isinstance(fields.peek("tools") or [], list):
        raise Unusable("the tools are not a list")
    names = ("tools", "tool_choice", "parallel_tool_calls")
    given = {name: fields.take(plain(name)) for name in names if plain(name) in fields}
    return json.dumps({"messages": messages} | given, default=str)


def _setting(name: str, value: object) -> float:
    try:
        number = read_number(value)
    except ValueError:
        raise Unusable(f"{name} is not a number") from None
    number = 0.0 if (name, number) == ("top_k", -1) else number  # both switch it off
    bounds = _BOUNDS[name]
    fits = bounds.get("ge", number) <= number <= bounds.get("le", number)
    if not fits or number <= bounds.get("gt", -math.inf):
        raise Unusable(f"{name} is out of its range")
    return int(number) if name in _WHOLE else number


def _stop(given: object) -> tuple[str, ...]:
    texts: list[Any] = given if isinstance(given, list) else [given or ""]
    if not all(isinstance(each, str) for each in texts):
        raise Unusable("stop is not text")
    return tuple(filter(None, texts))


def _bias(given: Any) -> tuple[tuple[int, float], ...]:
    try:
        return tuple((int(token), float(bias)) for token, bias in dict(given).items())
    except (TypeError, ValueError):
        raise Unusable("logit_bias is not a table of tokens and numbers") from None


def _schema(fields: Fields) -> str | None:
    """A format of another kind is left unused."""
    found: str | None
    match fields.peek("responseformat"):
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            found = json.dumps(schema, default=str)
        case {"type": "json_object"}:
            found = ANY_OBJECT
        case {"type": "text"}:
            found = None
        case _:
            return None
    fields.take("responseformat")
    return found
