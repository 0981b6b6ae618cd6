"""One pass of a workload through a server, in the form that an engine's trial has."""

import asyncio
import contextlib
import gc
import resource
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import uvloop

from .. import device
from ..arrivals import Arrivals
from ..clock import Clock
from ..engine import BadOption, Completion, Request, Unsupported
from .completions import Tokens, completion, of_chat
from .connection import Endpoint, Pool, Transfer
from .reply import Reply, read_reply
from .server import KEY_VARIABLE

_OUR_MISTAKE = {
    "HTTP 400": "check --model, the lengths and the target's options",
    "HTTP 401": f"export the right {KEY_VARIABLE}",
    "HTTP 403": f"export the right {KEY_VARIABLE}",
    "HTTP 404": "check the URL and the option model, or try endpoint=chat",
    "HTTP 422": "check --model, the lengths and the target's options",
}


class ServerTrial:
    def __init__(self, requests: Sequence[Request], arrivals: Arrivals, tokens: Tokens) -> None:
        self._requests, self._arrivals, self._tokens = requests, arrivals, tokens
        unsent = {"token_ids": [], "times_us": [], "error": "not sent"}
        self._outputs: list[dict[str, Any]] = [unsent] * sum(r.width for r in requests)
        self._counters: Counter[str] = Counter(steps=0)
        self._details: dict[str, str] = {}  # by cause, the first that the server said
        self._detailed: list[tuple[Request, Reply]] = []

    def run(
        self,
        endpoint: Endpoint,
        bodies: Mapping[int, bytes],
        timeout_s: float,
        start_clock: Callable[[], Clock],
        progress: Callable[[int], None],
    ) -> dict[str, Any]:
        """Sends every request, and returns what an engine's trial returns."""
        with contextlib.suppress(OSError, ValueError):  # a socket for each open request
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._load = load = _Load(endpoint, bodies, self._arrivals, self._settle, timeout_s)
        gc.disable()  # a collection would pass for a stall of the server
        try:
            uvloop.run(load.run(start_clock, progress))
        finally:
            gc.enable()
        lags = sorted(load.lags_ns)
        self._counters["client_lag_us"] = lags[len(lags) * 9 // 10] // 1000
        self._counters["client_cpu_us"] = load.cpu_ns // 1000
        answer: dict[str, Any] = {
            "duration_s": load.ended_ns / 1e9,
            "peak_memory_bytes": device.peak_host_memory(),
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
            self._details.setdefault(reply.failure, reply.detail)
            failed = {"token_ids": [], "times_us": [], "error": reply.failure} | arrival
            self._outputs[request.id : request.id + request.width] = [failed] * request.width
            return
        for index, (sample, total) in enumerate(zip(reply.samples, reply.totals, strict=True)):
            times = [stamp // 1000 for stamp in sample.times(total)]
            text = "".join(sample.pieces).encode(errors="replace").decode()
            output = {"token_ids": sample.token_ids, "times_us": times, "text": text}
            self._outputs[request.id + index] = output | arrival
            self._counters["steps"] += len(sample.stamps)
        details = reply.usage.get("prompt_tokens_details")
        cached = details.get("cached_tokens") if isinstance(details, dict) else None
        prompt = reply.usage.get("prompt_tokens")
        self._counters.update(
            prompt_tokens=prompt if isinstance(prompt, int) else len(request.prompt),
            cached_prompt_tokens=cached if isinstance(cached, int) else 0,
            estimated_counts=int(reply.estimated),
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
        said = f"{cause}: {' '.join(words.split())}" if (words := self._details[cause]) else cause
        if cause in _OUR_MISTAKE and self._requests[0].detailed and cause[-3:] in ("400", "422"):
            raise Unsupported(f"the server refuses these settings ({said})")
        if cause in _OUR_MISTAKE:
            raise BadOption(f"the server refuses every request ({said}); {_OUR_MISTAKE[cause]}")
        fix = (
            "lower the load, or raise its limit" if cause == "HTTP 429" else "see the server's log"
        )
        self._counters["overloaded"] = 1  # it is still there, and may bear a lighter load
        return f"failed every request ({said}); {fix}"

    def _completions(self, fatal: object) -> list[Completion]:
        for cause, words in self._details.items():
            refused = cause in _OUR_MISTAKE or cause == "HTTP 429"
            raise (Unsupported if refused else RuntimeError)(fatal or f"{cause} {words}".strip())
        if self._requests[0].messages:
            return [of_chat(reply) | {"id": request.id} for request, reply in self._detailed]
        return [
            completion(sample, total, request, self._tokens) | {"id": request.id + index}
            for request, reply in self._detailed
            for index, (sample, total) in enumerate(zip(reply.samples, reply.totals, strict=True))
        ]


_TICK_S = 0.25
_TIMER_NS = 1_500_000  # a loop's timers are no finer than this
# Parsing waits for the end of the trial, so as to delay no stamp, unless this many reads pile up.
_MOST_READS = 400_000


class _Load:
    """The timed region: each request is sent when it is due, however the others fare."""

    def __init__(
        self,
        endpoint: Endpoint,
        bodies: Mapping[int, bytes],
        arrivals: Arrivals,
        settle: Callable[[Request, Transfer], None],
        timeout_s: float,
    ) -> None:
        self._endpoint, self._bodies, self._arrivals = endpoint, bodies, arrivals
        self._settle, self._timeout_ns = settle, timeout_s * 1e9
        self._open: set[Transfer] = set()
        self._ended: list[tuple[Request, Transfer]] = []
        self._timer: asyncio.Handle | None = None
        self._unparsed = self._tokens = 0
        self.lags_ns: list[int] = []  # how late each request was sent, by our own fault
        self.ended_ns = self.cpu_ns = 0
        self.trouble: str | None = None  # "hung" or "gone"

    async def run(self, start_clock: Callable[[], Clock], progress: Callable[[int], None]) -> None:
        self._loop, self._over = asyncio.get_running_loop(), asyncio.Event()
        self._pool = pool = Pool(self._endpoint, self._loop)
        # Off the clock, and only for those due at once: some servers give each one a thread.
        with contextlib.suppress(OSError, asyncio.TimeoutError):
            for _ in self._arrivals.due:
                pool.idle.append(await asyncio.wait_for(pool.connect(), 5))
                progress(0)
        pool.clock = start_clock()
        self._now, cpu_ns = pool.clock.now, time.process_time_ns()
        self._pump(0)
        while not self._over.is_set():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._over.wait(), _TICK_S)
            progress(self._tokens)
            if self._open and self._now() - pool.heard_ns > self._timeout_ns:
                self._give_up("hung", "timeout")
        self.cpu_ns = time.process_time_ns() - cpu_ns
        pool.close()
        await asyncio.sleep(0)
        self._settle_ended()

    def _pump(self, ready_ns: int) -> None:
        """`ready_ns` is when the time came, or the room, for whatever is due now."""
        now, arrivals = self._now(), self._arrivals
        arrivals.release(0, now // 1000)
        if not self._open:
            self._pool.heard_ns = now
        while arrivals.due:
            request = arrivals.due.popleft()
            message = self._pool.message(self._bodies[request.id])
            self._open.add(transfer := Transfer(message, partial(self._end, request)))
            self._pool.send(transfer)
            due_ns = max(ready_ns, arrivals.arrived_us[request.id] * 1000)
            self.lags_ns.append(self._now() - due_ns)
        if self._timer:
            self._timer.cancel()
        if (next_us := arrivals.next_us()) is not None:
            self._wake_at(next_us * 1000)
        if arrivals.over:
            self._over.set()

    def _wake_at(self, due_ns: int) -> None:
        early_ns = due_ns - self._now()
        if early_ns <= 0:
            self._timer = self._loop.call_soon(self._pump, due_ns)
        elif early_ns > _TIMER_NS:
            self._timer = self._loop.call_later((early_ns - _TIMER_NS) / 1e9, self._wake_at, due_ns)
        else:
            time.sleep(min(early_ns / 1e9, 5e-5))
            self._timer = self._loop.call_soon(self._wake_at, due_ns)

    def _end(self, request: Request, transfer: Transfer) -> None:
        self._open.discard(transfer)
        self._ended.append((request, transfer))
        self.ended_ns = self._pool.heard_ns = now = self._now()
        self._tokens += request.max_tokens * request.width
        self._unparsed += len(transfer.reads)
        if self.trouble:
            return
        if "refused" in (transfer.broken or ""):
            self._give_up("gone", "connection lost")
            return
        self._arrivals.close(request, now // 1000)
        self._pump(now)
        if self._unparsed > _MOST_READS:
            self._settle_one()

    def _give_up(self, trouble: str, cause: str) -> None:
        self.trouble = trouble
        if self._timer:
            self._timer.cancel()
        for transfer in list(self._open):
            transfer.end(cause)
        self._over.set()

    def _settle_one(self) -> None:
        request, transfer = self._ended.pop()
        self._unparsed -= len(transfer.reads)
        self._settle(request, transfer)

    def _settle_ended(self) -> None:
        while self._ended:
            self._settle_one()
