"""What a stream of chunks amounts to: its tokens and their times, or a failure."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..engine import Request
from .connection import Exchange
from .events import DONE, Malformed, events
from .server import redacted

Count = Callable[[str], int] | None  # a tokenizer's count of a text


@dataclass
class Sample:
    stamps: list[int] = field(default_factory=list)  # of the chunks that held tokens
    pieces: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # of those that gave ids
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)  # as they came
    finish_reason: str | None = None
    last_stamp: int = 0

    def times(self, total: int) -> list[int]:
        """One for each token. Unless chunks count theirs, they share them by length."""
        stamps = self.stamps or [self.last_stamp]
        if total <= len(stamps):
            return stamps[: total - 1] + stamps[-1:] if total > 1 else stamps[:total]
        counts = self.counts
        if sum(counts) != total or len(counts) != len(stamps):
            ends = [0, *itertools.accumulate(max(1, len(piece)) for piece in self.pieces or [""])]
            marks = [(total - len(stamps)) * end // ends[-1] for end in ends]
            counts = [1 + end - start for start, end in itertools.pairwise(marks)]
        return [stamp for stamp, count in zip(stamps, counts, strict=True) for _ in range(count)]


@dataclass
class Reply:
    samples: list[Sample]
    usage: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None  # the cause, which many failures share
    detail: str = ""
    estimated: bool = False  # the server gave no count
    totals: list[int] = field(default_factory=list)


def read_reply(exchange: Exchange, request: Request, count: Count) -> Reply:
    reply = Reply([Sample() for _ in range(request.width)])
    if exchange.status != 200:
        reply.failure = f"HTTP {exchange.status}" if exchange.status else exchange.broken
        return _with_body(reply, exchange)
    try:
        done = _follow(exchange, reply)
        reply.totals = [_total(sample, reply, request, count) for sample in reply.samples]
    except (Malformed, AttributeError, TypeError, LookupError, ValueError) as error:
        reply.failure, reply.detail = "malformed stream", redacted(str(error))[:200]
    if reply.failure:
        return reply
    if not any(sample.stamps or sample.finish_reason for sample in reply.samples):
        reply.failure = "timeout" if exchange.broken == "timeout" else "empty stream"
        return _with_body(reply, exchange)
    for sample, total in zip(reply.samples, reply.totals, strict=True):
        if sample.finish_reason in ("abort", "error"):
            reply.failure = "aborted by the server"
        elif not (sample.finish_reason or (done and total >= request.max_tokens)):
            reply.failure = "timeout" if exchange.broken == "timeout" else "stream cut short"
        elif not total:
            reply.failure = "empty stream"
    return reply


def _with_body(reply: Reply, exchange: Exchange) -> Reply:
    body = b"".join(data for _, data in exchange.reads)
    reply.detail = redacted(body.decode(errors="replace"))[:200]
    return reply


def _follow(exchange: Exchange, reply: Reply) -> bool:
    """Whether the stream said that it was done."""
    for stamp, chunk in events(exchange.reads):
        if chunk is DONE:
            return True
        if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
            message = error.get("message", error) if isinstance(error, dict) else error
            reply.failure, reply.detail = "error in the stream", redacted(str(message))[:200]
            return False
        for choice in chunk.get("choices") or ():
            _add(reply.samples[choice.get("index") or 0], choice, stamp)
        reply.usage = chunk.get("usage") or reply.usage
    return False


def _add(sample: Sample, choice: dict[str, Any], stamp: int) -> None:
    text = choice.get("text") or ""
    if delta := choice.get("delta"):
        thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
        text = thought + (delta.get("content") or "")
        for call in delta.get("tool_calls") or ():
            text += "".join(filter(None, map((call.get("function") or {}).get, _CALL)))
    ids = choice.get("token_ids")
    if text or ids:  # a chunk with only a role is not the first token
        sample.stamps.append(stamp)
        sample.pieces.append(str(text))
    if ids:
        sample.counts.append(len(ids))
        sample.token_ids += map(int, ids)
    if logprobs := choice.get("logprobs"):
        sample.logprobs.append(logprobs)
    sample.finish_reason = choice.get("finish_reason") or sample.finish_reason
    sample.last_stamp = stamp


_CALL = ("name", "arguments")


def _total(sample: Sample, reply: Reply, request: Request, count: Count) -> int:
    """From the surest source there is. A chunk is not a token."""
    if sample.token_ids:
        return len(sample.token_ids)
    if request.width == 1 and (given := reply.usage.get("completion_tokens")) is not None:
        if not 0 <= given <= 1000 * request.max_tokens + len(sample.stamps):
            raise ValueError(f"usage counts {given} tokens")
        return int(given)
    if sample.finish_reason == "length" and sample.stamps:
        return request.max_tokens
    reply.estimated = bool(sample.finish_reason)
    if count and sample.finish_reason:
        return max(len(sample.stamps), count("".join(sample.pieces)))
    return len(sample.stamps)
