"""A log's body as a server is sent it: held to its logged length, and otherwise as it was.

This module also says which field a server has refused. docs/replay.md says what is added.
"""

import base64
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..engine import Logged, Request

Fields = dict[str, Any]

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "chat/completions", "completions", "responses", "messages"
GENERATE = "/inference/v1/generate"  # vLLM's own, of token ids
GENERATING = (CHAT, COMPLETIONS, RESPONSES, MESSAGES, GENERATE)
IMAGES = "images"  # stands for any part of a message that is not text
_OF_SAMPLING = {"temperature", "top_p", "top_k"}
# Of the fields that a dialect would send to OpenAI's first two endpoints, those that others take.
_TAKEN = {
    RESPONSES: {*_OF_SAMPLING, "stream", "cache_salt", "seed", "ignore_eos"},
    MESSAGES: {*_OF_SAMPLING, "stream", "cache_salt"},
    GENERATE: {"stream", "stream_options", "cache_salt"},
}
_HOLDING = ("ignore_eos", "min_tokens")
_WITH_DEFAULTS = ("samplers", "repeat_penalty")  # by which llama.cpp is told vLLM's sampling
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TEXTS = ("system", "instructions", "messages", "input", "prompt", "token_ids")  # in their order
_USUAL = {*_TEXTS, *_LIMITS, "stream", "stream_options"}
_DATA_URL = re.compile(r"(data:[^,]*;base64,)(.*)", re.S)
REFUSALS = {f"HTTP {status}" for status in (400, 403, 404, 405, 422, 501)}


def body_of(request: Request, ours: Fields, marks: int | None) -> Fields:
    """Returns the logged body over `ours`, the fields that its dialect would send.

    With a salt in `marks`, its text begins otherwise, for a server that takes no cache salt.
    """
    assert request.logged
    path, body = request.logged.path, json.loads(request.logged.body)
    if path not in GENERATING:
        return dict(body)
    left = {*request.logged.defaults, *(_WITH_DEFAULTS if request.logged.defaults else ())}
    added = {name: value for name, value in ours.items() if name not in left}
    held = {name: added[name] for name in _HOLDING if name in added}
    limit = added.pop("max_tokens")
    if path == GENERATE:
        own = {name: added[name] for name in (*_OF_SAMPLING, "seed") if name in added}
        body["sampling_params"] = own | body.get("sampling_params", {}) | held
        body["sampling_params"]["max_tokens"] = limit
        body.pop("max_tokens", None)
    else:
        usual = "max_output_tokens" if path == RESPONSES else "max_tokens"
        body |= dict.fromkeys([name for name in _LIMITS if name in body] or [usual], limit)
    added = {name: value for name, value in added.items() if name in _TAKEN.get(path, added)}
    body = added | body | {name: value for name, value in held.items() if name in added}
    body |= {"stream": True} if request.streamed else {}
    if "min_tokens" in body:
        body["min_tokens"] = min(body["min_tokens"], limit)
    if "stream_options" in added and isinstance(body["stream_options"], dict):
        body["stream_options"] |= added["stream_options"]
    if request.is_salted and (salt := added.get("cache_salt")) and body["cache_salt"] != salt:
        body["cache_salt"] = f"{body['cache_salt']}-{salt}"
    return body if marks is None else _marked(body, f"{marks:x} ")


def salt_images(body: Fields, salt: int) -> None:
    """Appends the salt to each image's file, since a server's caches know one by its bytes."""
    for image in (part.get("image_url") for part in media_in(body)):
        if isinstance(image, dict) and (found := _DATA_URL.fullmatch(str(image.get("url")))):
            with suppress(ValueError):  # it is damaged, and the server may say so
                data = base64.b64decode(found[2]) + salt.to_bytes(8, "big")
                image["url"] = found[1] + base64.b64encode(data).decode()


def _marked(body: Fields, mark: str) -> Fields:
    def marked(value: Any) -> Any:
        match value:
            case str():
                return mark + value
            case [first, *rest]:
                return [marked(first), *rest]
            case {"content": content} if content:
                return value | {"content": marked(content)}
            case {"text": str(text)}:
                return value | {"text": mark + text}
        return value

    return body | {name: marked(body[name]) for name in [n for n in _TEXTS if body.get(n)][:1]}


def media_in(body: Mapping[str, Any]) -> list[Fields]:
    """Returns the parts of its messages that are images, sounds or files."""
    messages = [each for name in ("messages", "input") for each in _listed(body.get(name))]
    return [part for each in messages for part in _listed(each.get("content")) if is_media(part)]


def is_media(part: Any) -> bool:
    """Returns whether a part of a message is one."""
    kind = str(part.get("type")) if isinstance(part, dict) else ""
    return any(word in kind for word in ("image", "audio", "video", "file", "document"))


def _listed(value: object) -> list[Fields]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def full_path(path: str) -> str:
    """Returns an endpoint's path as a log has it, and as `--drop` takes it."""
    return path if path.startswith("/") else f"/v1/{path}"


def traits_of(logged: Logged) -> frozenset[tuple[str, str]]:
    """Returns what a server might refuse: each a name that can be dropped, and what is said."""
    body = json.loads(logged.body)
    names = {*body.keys() - _USUAL, *([IMAGES] if media_in(body) else [])} - {"model"}
    traits = {(name, f"with {name}") for name in names}
    traits.add((path := full_path(logged.path), f"to {path}"))
    return frozenset(traits | ({("model", f"for {body['model']}")} if "model" in body else set()))


def refused_trait(requests: Iterable[Request], refused: Collection[int]) -> tuple[str, str] | None:
    """Returns a trait for which a server has refused every request that has it, if there is one.

    It is the one that explains the most refusals. If all were refused, nothing tells which.
    """
    traits = [(r.id in refused, traits_of(r.logged)) for r in requests if r.logged]
    taken = {trait for is_refused, own in traits if not is_refused for trait in own}
    suspects = Counter(t for is_refused, own in traits if is_refused for t in sorted(own - taken))
    return max(suspects, key=suspects.__getitem__, default=None) if taken else None
