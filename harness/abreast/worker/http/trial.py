"""One pass of a workload through a server, in the form that an engine's trial has."""

import contextlib
import gc
import resource
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import uvloop
from pydantic_core import from_json

from ..arrivals import Arrivals
from ..clock import Clock
from ..engine import BadOption, Completion, Request, Unsupported
from ..images import sources_of
from .address import KEY_VARIABLE
from .completions import Tokens, completion, of_chat
from .connection import Endpoint, Transfer
from .load import Load
from .logged import REFUSALS, refused_trait, traits_of
from .reply import Reply, read_reply

_OUR_MISTAKE = {
    "HTTP 400": "check --model, the lengths and the target's options",
    "HTTP 401": f"export the right {KEY_VARIABLE}",
    "HTTP 403": f"export the right {KEY_VARIABLE}",
    "HTTP 404": "check the URL and the option model, or try endpoint=chat",
    "HTTP 422": "check --model, the lengths and the target's options",
}


class ServerTrial:
    def __init__(
        self,
        requests: Sequence[Request],
        arrivals: Arrivals,
        tokens: Tokens,
        tokens_per_chunk: float = 1,
        is_private: bool = False,
    ) -> None:
        self._is_private = is_private
        self.tokens_per_chunk = tokens_per_chunk  # a guess until it has run
        self._requests, self._arrivals, self._tokens = requests, arrivals, tokens
        unsent = {"token_ids": [], "times_us": [], "error": "not sent"}
        self._outputs: list[dict[str, Any]] = [unsent] * sum(r.width for r in requests)
        self._counters: Counter[str] = Counter(steps=0)
        self._details: dict[str, str] = {}  # by cause, the first that the server said
        self._detailed: list[tuple[Request, Reply]] = []

    def run(
        self,
        endpoint: Endpoint,
        body_of: Callable[[Request], bytes],
        timeout_s: float,
        start_clock: Callable[[], Clock],
        progress: Callable[[int], None],
    ) -> dict[str, Any]:
        """Sends every request, and returns what an engine's trial returns."""
        with contextlib.suppress(OSError, ValueError):  # a socket for each open request
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        terms = self._arrivals, self._settle, timeout_s, self.tokens_per_chunk
        self._load = load = Load(endpoint, body_of, *terms)
        gc.disable()  # a collection would pass for a stall of the server
        try:
            uvloop.run(load.run(start_clock, progress))
        finally:
            gc.enable()
        self._check_refusals()
        tokens = sum(len(output["times_us"]) for output in self._outputs)
        self.tokens_per_chunk = max(1, tokens / max(1, self._counters["steps"]))
        lags = sorted(load.lags_ns)
        self._counters["client_lag_us"] = lags[len(lags) * 9 // 10] // 1000
        self._counters["client_cpu_us"] = load.cpu_ns // 1000
        answer: dict[str, Any] = {
            "duration_s": load.ended_ns / 1e9,
            "counters": self._counters,
            "outputs": self._outputs,
            "failure_details": self._details,
            "fatal": self._fatal(timeout_s),
        }
        if self._requests[0].detailed:
            answer["completions"] = self._completions(answer["fatal"])
        return answer

    def _settle(self, request: Request, transfer: Transfer) -> None:
        reply = read_reply(transfer, request, self._tokens.count)
        arrival = {"arrival_us": self._arrivals.arrived_us[request.id]}
        if request.detailed:
            self._detailed.append((request, reply))
        if reply.failure:
            self._fail(request, reply.failure, reply.detail)
            return
        for index, (sample, total) in enumerate(zip(reply.samples, reply.totals, strict=True)):
            times = [stamp // 1000 for stamp in sample.times(total)]
            text = "".join(sample.pieces).encode(errors="replace").decode()
            ids = sample.token_ids or self._tokens.of_pieces(sample.pieces, total)
            if request.unread_tokens:  # how many more had come is a matter of luck
                ids, times = ids[: request.max_tokens], times[: request.max_tokens]
                text = self._tokens.text(ids) if ids else "".join(sample.pieces[: len(times)])
                self._counters["aborts"] += not index
            output = {"token_ids": ids, "times_us": times, "text": text}
            calls = {"calls": list(sample.calls.values())} if sample.calls else {}
            self._outputs[request.id + index] = output | calls | arrival
            self._counters["steps"] += len(sample.stamps)
            if request.json_schema and _begins_json(text):
                self._counters["constrained_steps"] += total
            if sample.calls:
                self._counters["tool_calls"] += 1
        counts = {"prompt_tokens": request.prompt_length} | reply.counts
        counts |= {"lora_requests": 1} if request.lora else {}
        counts |= {"encoded_images": len(sources_of(chat))} if (chat := request.image_chat) else {}
        self._counters.update(counts, estimated_counts=int(reply.estimated))

    def _fail(self, request: Request, cause: str, detail: str) -> None:
        if cause not in self._details and detail:
            print(f"{cause}, to request {request.id}: {detail}")
        self._details.setdefault(cause, detail)
        arrival_us = self._arrivals.arrived_us[request.id]
        failed = {"token_ids": [], "times_us": [], "error": cause, "arrival_us": arrival_us}
        self._outputs[request.id : request.id + request.width] = [failed] * request.width

    def _check_refusals(self) -> None:
        """Raises BadOption if the server will not take something that a log's requests have."""
        causes = {r.id: self._outputs[r.id].get("error") for r in self._requests if r.logged}
        refused = {id: cause for id, cause in causes.items() if cause in REFUSALS}
        if refused and (trait := refused_trait(self._requests, refused)):
            name, which = trait
            own = (r for r in self._requests if r.logged and trait in traits_of(r.logged))
            said = self._said(refused[next(own).id])
            raise BadOption(
                f"the server refuses every request {which} ({said}); start it so that it takes "
                f"them, or pass --drop {name}"
            )

    def _fatal(self, timeout_s: float) -> str | None:
        """Why no more should be asked of this server, as the rest of a sentence."""
        causes = Counter(output["error"] for output in self._outputs if "error" in output)
        served = f"{len(self._outputs) - causes.total():,} of {len(self._outputs):,} requests"
        if self._load.trouble == "hung":
            return (
                f"hung after answering {served}, with no token for {timeout_s:g} s; if it is only "
                "slow, raise the limit with --set measure.timeout=DURATION"
            )
        if self._load.trouble:
            return f"went down after answering {served}; see the server's log"
        if causes.total() < len(self._outputs):
            return None
        [(cause, _)] = causes.most_common(1)
        said = self._said(cause)
        if cause in _OUR_MISTAKE and self._requests[0].detailed and cause[-3:] in ("400", "422"):
            raise Unsupported(f"the server refuses these settings ({said})")
        if fix := _OUR_MISTAKE.get(cause):
            if cause == "HTTP 404" and self._requests[0].logged:
                fix = "check the URL; if it lacks the log's models, pass --lora or --drop model"
            raise BadOption(f"the server refuses every request ({said}); {fix}")
        fix = (
            "lower the load, or raise its limit" if cause == "HTTP 429" else "see the server's log"
        )
        self._counters["overloaded"] = 1  # it is still there, and may bear a lighter load
        return f"failed every request ({said}); {fix}"

    def _said(self, cause: str) -> str:
        """Returns a failure with the server's words, unless they could quote a private prompt."""
        if not (words := " ".join(self._details[cause].split())):
            return cause
        return (
            f"{cause}, for a reason that is in the log" if self._is_private else f"{cause}: {words}"
        )

    def _completions(self, fatal: object) -> list[Completion]:
        for cause in self._details:
            refused = cause in _OUR_MISTAKE or cause == "HTTP 429"
            raise (Unsupported if refused else RuntimeError)(fatal or self._said(cause))
        return self._answers()

    def _answers(self) -> list[Completion]:
        if self._requests[0].messages:
            return [of_chat(reply) | {"id": request.id} for request, reply in self._detailed]
        for request, reply in self._detailed:
            count = None if request.image_chat else reply.counts.get("prompt_tokens")
            if count not in (None, len(request.prompt)):
                raise Unsupported(
                    f"the server made {count} tokens of a prompt of {len(request.prompt)}, as a "
                    "template does"
                )
        return [
            completion(sample, total, request, self._tokens)
            | {"id": request.id + index}
            | _prompt_tokens(reply)
            for request, reply in self._detailed
            for index, (sample, total) in enumerate(zip(reply.samples, reply.totals, strict=True))
        ]


def _prompt_tokens(reply: Reply) -> Completion:
    count = reply.counts.get("prompt_tokens")
    return Completion() if count is None else Completion(prompt_tokens=count)


def _begins_json(text: str) -> bool:
    try:
        return isinstance(from_json(text, allow_partial=True), list | dict)
    except ValueError:
        return False
