"""What server-sent events amount to: tokens and their times, or a failure."""

import codecs
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from ..engine import Request
from .address import excerpt
from .connection import CANCELLED, OVER_THE_LIMIT, Transfer
from .protocols import AS_A_COMPLETION

DONE = object()
_GZIP = b"\x1f\x8b"
# Where OpenAI, llama.cpp and SGLang put what they count of a request.
_COUNTS = {
    ("usage", "prompt_tokens"): "prompt_tokens",
    ("usage", "prompt_tokens_details", "cached_tokens"): "cached_prompt_tokens",
    ("timings", "draft_n"): "draft_tokens",
    ("timings", "draft_n_accepted"): "accepted_tokens",
    ("sglext", "spec_tokens_details", "spec_verify_ct"): "drafts",
    ("sglext", "spec_tokens_details", "spec_num_proposed_drafts"): "draft_tokens",
    ("sglext", "spec_tokens_details", "spec_num_correct_drafts"): "accepted_tokens",
}
_TELLING = {path[0] for path in _COUNTS}
_lenient = json.JSONDecoder(strict=False).decode  # of NaN, half a surrogate pair and the like


class Malformed(Exception):
    pass


def events(reads: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Any]]:
    """Yields each event's data, with the time of the read that completed it."""
    parser, stamp = _Parser(), 0
    for stamp, data in reads:
        if parser.is_idle and data[:5] == b"data:" and data[-2:] == b"\n\n":  # nearly all are
            try:
                yield stamp, orjson.loads(data[5:])
                continue
            except ValueError:
                pass
        yield from ((stamp, event) for event in parser.feed(data))
    yield from ((stamp, event) for event in parser.feed(b"\n"))


class _Parser:
    """It works on bytes, so that a character cut in two is whole before it is decoded."""

    def __init__(self) -> None:
        self._rest = self._pending = b""
        self._after_return = self._is_error = False
        self.is_idle = True

    def feed(self, data: bytes) -> Iterator[Any]:
        if self._after_return and data[:1] == b"\n":
            data, self._after_return = data[1:], False
        if data:
            self._after_return = data[-1:] == b"\r"
            lines = (self._rest + data).splitlines()
            self._rest = b"" if data[-1:] in b"\r\n" else lines.pop()
            for line in lines:
                yield from self._line(line.removeprefix(codecs.BOM_UTF8))
        self.is_idle = not (self._rest or self._pending or self._after_return or self._is_error)

    def _line(self, line: bytes) -> Iterator[Any]:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._pending += value.strip()
            try:
                text = self._pending.decode(errors="replace")
                event = DONE if text == "[DONE]" else _lenient(text)
            except (ValueError, RecursionError):
                return  # it may go on in the next line
            self._pending = b""
            yield {"error": event} if self._is_error else event
        elif name == b"error" or line.startswith(b'{"error"'):
            yield {"error": value.decode(errors="replace")}
        elif name == b"event":
            self._is_error = value.strip() == b"error"
        elif not line and self._pending:
            if not self._is_error:
                raise Malformed(self._pending.decode(errors="replace"))
            yield {"error": self._pending.decode(errors="replace")}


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
    calls: dict[int, tuple[str, str]] = field(default_factory=dict)  # each one's name and arguments
    prompt_logprobs: list[Any] | None = None  # as vLLM gives them

    def times(self, total: int) -> list[int]:
        """Returns a time for each token. Chunks that count none share them by length."""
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
    counts: dict[str, int] = field(default_factory=dict)  # that it told, under our names
    prompt_token_ids: list[int] | None = None
    failure: str | None = None  # the cause, which many failures share
    detail: str = ""
    estimated: bool = False  # the server gave no count
    totals: list[int] = field(default_factory=list)


def read_reply(transfer: Transfer, request: Request, count: Count) -> Reply:
    """Returns the samples of a response, or the cause of its failure."""
    reply = Reply([Sample() for _ in range(request.width)])
    if transfer.broken == OVER_THE_LIMIT:
        reply.failure = OVER_THE_LIMIT
        return reply
    is_whole = transfer.status == 200 and not transfer.broken
    if not request.max_tokens and (is_whole or transfer.broken == CANCELLED):  # nothing is read
        reply.totals = [0] * request.width
        return reply
    if transfer.status != 200:
        reply.failure = f"HTTP {transfer.status}" if transfer.status else transfer.broken
        return _with_body(reply, transfer)
    try:
        is_one = not request.streamed or bool(request.prompt_logprobs)
        chunks = _as_one_event(transfer) if is_one else events(transfer.reads)
        if recast := request.logged and AS_A_COMPLETION.get(request.logged.path):
            chunks = ((stamp, each if each is DONE else recast(each)) for stamp, each in chunks)
        done = _follow(chunks, reply)
        done |= bool(request.unread_tokens)  # we have left it
        reply.totals = [_total(sample, reply, request, count) for sample in reply.samples]
    except (Malformed, AttributeError, TypeError, LookupError, ValueError) as error:
        reply.failure, reply.detail = "malformed stream", excerpt(str(error))
    if reply.failure:
        return reply
    return _with_any_failure(reply, transfer, request, done)


def _with_any_failure(reply: Reply, transfer: Transfer, request: Request, done: bool) -> Reply:
    """Finds whether a stream that could be read is whole. It said that it was `done`, or not."""
    if not any(sample.stamps or sample.finish_reason for sample in reply.samples):
        reply.failure = "timeout" if transfer.broken == "timeout" else "empty stream"
        return _with_body(reply, transfer)
    for sample, total in zip(reply.samples, reply.totals, strict=True):
        if sample.finish_reason in ("abort", "error"):
            reply.failure = "aborted by the server"
        elif not (sample.finish_reason or (done and total >= request.max_tokens)):
            reply.failure = "timeout" if transfer.broken == "timeout" else "stream cut short"
        elif not total:
            reply.failure = "empty stream"
    return reply


def _with_body(reply: Reply, transfer: Transfer) -> Reply:
    body = b"".join(data for _, data in transfer.reads)
    reply.detail = excerpt(body.decode(errors="replace"))
    if body.startswith(_GZIP):
        reply.detail = "it is compressed, though the request asks for no compression"
    return reply


def _as_one_event(transfer: Transfer) -> Iterator[tuple[int, Any]]:
    body = b"".join(data for _, data in transfer.reads).decode(errors="replace")
    yield transfer.reads[-1][0], _lenient(body)


def _follow(chunks: Iterable[tuple[int, Any]], reply: Reply) -> bool:
    """Whether the stream said that it was done."""
    for stamp, chunk in chunks:
        if chunk is DONE:
            return True
        if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
            message = error.get("message", error) if isinstance(error, dict) else error
            reply.failure, reply.detail = "error in the stream", excerpt(str(message))
            return False
        for choice in chunk.get("choices") or ():
            _add(reply.samples[choice.get("index") or 0], choice, stamp)
        reply.usage = chunk.get("usage") or reply.usage
        if not _TELLING.isdisjoint(chunk):
            reply.counts |= _counts(chunk)
        reply.prompt_token_ids = chunk.get("prompt_token_ids") or reply.prompt_token_ids
    return False


def _counts(chunk: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for path, name in _COUNTS.items():
        value: Any = chunk
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is int:
            yield name, value


def _add(sample: Sample, choice: dict[str, Any], stamp: int) -> None:
    text = choice.get("text") or ""
    if delta := choice.get("delta") or choice.get("message"):
        thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
        text = thought + (delta.get("content") or "")
        for place, call in enumerate(delta.get("tool_calls") or ()):
            function, index = call.get("function") or {}, call.get("index", place)
            name, arguments = function.get("name") or "", function.get("arguments") or ""
            named, so_far = sample.calls.get(index, ("", ""))
            sample.calls[index] = name if name == named else named + name, so_far + arguments
            text += name + arguments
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
    sample.last_stamp, sample.prompt_logprobs = stamp, choice.get("prompt_logprobs")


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
