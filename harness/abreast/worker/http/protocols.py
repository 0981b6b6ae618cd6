"""The answers of OpenAI's Responses and Anthropic's Messages, as those of a completion."""

from collections.abc import Callable
from typing import Any

from .logged import MESSAGES, RESPONSES

Chunk = dict[str, Any]

_TEXTS = ("text", "thinking", "partial_json", "arguments", "name")


def _chunk(text: str = "", is_done: bool = False, **usage: Any) -> Chunk:
    counts = {name: count for name, count in usage.items() if count is not None}
    return {"choices": [{"text": text, "finish_reason": is_done and "stop"}], "usage": counts}


def _text_of(parts: Any) -> str:
    """Returns that of a list of parts, which may have lists of their own."""
    own = (
        "".join(part.get(name) or "" for name in _TEXTS) + _text_of(part.get("content"))
        for part in parts or ()
    )
    return "".join(own)


def _of_responses(event: Chunk) -> Chunk:
    if str(event.get("type")).endswith(".delta"):
        return _chunk(event["delta"])
    whole = event.get("response") or event
    if event.get("type") == "error" or whole.get("status") == "failed":
        return {"error": whole.get("error") or whole}
    if whole.get("status") not in ("completed", "incomplete") or "output" not in whole:
        return {}
    usage = whole.get("usage") or {}
    return _chunk(
        _text_of(whole["output"]) if whole is event else "",
        is_done=True,
        prompt_tokens=usage.get("input_tokens"),
        completion_tokens=usage.get("output_tokens"),
        prompt_tokens_details=usage.get("input_tokens_details"),
    )


def _of_messages(event: Chunk) -> Chunk:
    count = (event.get("usage") or {}).get("output_tokens")
    match event.get("type"):
        case "content_block_start" | "content_block_delta":
            return _chunk(_text_of([event.get("delta") or event["content_block"]]))
        case "message" | "message_delta":
            return _chunk(_text_of(event.get("content")), is_done=True, completion_tokens=count)
    return {"error": event.get("error")}


AS_A_COMPLETION: dict[str, Callable[[Chunk], Chunk]] = {
    RESPONSES: _of_responses,
    MESSAGES: _of_messages,
}
