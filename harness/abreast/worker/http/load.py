"""The timed region of a server's trial: requests leave when they are due, and replies pile up."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from functools import partial

from ..arrivals import Arrivals
from ..clock import Clock, TurnClock
from ..engine import Request
from .connection import Endpoint, Pool, Transfer

_IDS = re.compile(rb'"token_ids": ?\[([^]]+)')
_IDS_OF_A_SAMPLE = re.compile(rb'"index": ?(\d+)[^\n]*?' + _IDS.pattern)
# For a server that gives no ids: an event with some text, and the sample that it is of.
_EVENT_WITH_TEXT = re.compile(
    rb'^data:(?=.*?"(?:\w*content|text|reasoning|thinking|delta|arguments|partial_json)": ?"[^"])'
    rb'(?:.*?"choices".*?"index": ?(\d+))?',
    re.M,
)
_TICK_S = 0.25
# Requests that leave together race the server's first step, and each way of splitting them takes
# its own time. If one leaves first, the others always arrive during that step.
_HEAD_START_S = 0.01
_TIMER_NS = 1_500_000  # a loop's timers are no finer than this
# Parsing waits for the end of the trial, so as to delay no stamp, unless this much piles up.
_MOST_BYTES, _BYTES_OF_A_READ = 64_000_000, 100


class Load:
    """Each request is sent when it is due, however the others fare."""

    def __init__(
        self,
        endpoint: Endpoint,
        body_of: Callable[[Request], bytes],
        arrivals: Arrivals,
        settle: Callable[[Request, Transfer], None],
        timeout_s: float,
        tokens_per_chunk: float,
    ) -> None:
        """`tokens_per_chunk` is a guess, for a server that gives no ids to count."""
        self._tokens_per_chunk, self._is_looking = tokens_per_chunk, False
        self._endpoint, self._body_of, self._arrivals = endpoint, body_of, arrivals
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
        if isinstance(pool.clock, TurnClock) or self._arrivals.waits_for_tokens:
            pool.on_events = self._count
        self._now, cpu_ns = pool.clock.now, time.process_time_ns()
        if isinstance(pool.clock, TurnClock) and len(self._arrivals.due) > 1:
            self._send(self._arrivals.due.popleft(), 0)
            self._timer = self._loop.call_later(_HEAD_START_S, lambda: self._pump(self._now()))
        else:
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
        arrivals.release(self._tokens, now // 1000)
        if not (self._open or arrivals.due) and arrivals.has_marks:  # none is left to reach it
            arrivals.hasten(now // 1000)
        if not self._open:
            self._pool.heard_ns = now
        while arrivals.due:
            self._send(arrivals.due.popleft(), ready_ns)
        if self._timer:
            self._timer.cancel()
        if (next_us := arrivals.next_us()) is not None:
            self._wake_at(next_us * 1000)
        if arrivals.over:
            self._over.set()

    def _send(self, request: Request, ready_ns: int) -> None:
        message = self._pool.message(request.id, self._body_of(request))
        owed = request.max_tokens * request.width
        transfer = Transfer(message, partial(self._end, request), owed, *_limits(request))
        if request.logged and request.logged.cancel_us is not None:
            self._loop.call_later(request.logged.cancel_us / 1e6, transfer.cancel)
        elif request.unread_tokens:
            transfer.wanted = [request.max_tokens] * request.width
        self._open.add(transfer)
        self._pool.send(transfer)
        due_ns = max(ready_ns, self._arrivals.arrived_us[request.id] * 1000)
        self.lags_ns.append(self._now() - due_ns)

    def _count(self, transfer: Transfer, body: bytes) -> None:
        new = sum(ids.count(b",") + 1 for ids in _IDS.findall(body))
        if wanted := transfer.wanted:
            for index, ids in _IDS_OF_A_SAMPLE.findall(body):
                wanted[int(index) % len(wanted)] -= ids.count(b",") + 1
            for index in () if new else _EVENT_WITH_TEXT.findall(body):
                wanted[int(index or 0) % len(wanted)] -= 1
        new = min(new or round(body.count(b"data:") * self._tokens_per_chunk), transfer.owed)
        transfer.owed -= new
        self._tokens += new
        if new:
            self._look_soon()

    def _look_soon(self) -> None:
        if not self._is_looking:  # once all that has arrived has its time
            self._is_looking = True
            self._loop.call_soon(self._after_tokens)

    def _after_tokens(self) -> None:
        self._is_looking = False
        if self._arrivals.has_marks and not self.trouble:
            self._pump(self._now())
        if not self._over.is_set():
            self._pool.clock.between_steps((self._tokens, 0, 0))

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
        self._tokens += transfer.owed
        self._unparsed += _size(transfer)
        if self.trouble:
            return
        if "refused" in (transfer.broken or ""):
            self._give_up("gone", "connection lost")
            return
        self._arrivals.close(request, now // 1000)
        self._pump(now)
        if request.payload and self._pool.on_events:  # it has had no events at which to end a turn
            self._look_soon()
        while self._unparsed > _MOST_BYTES:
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
        self._unparsed -= _size(transfer)
        self._settle(request, transfer)

    def _settle_ended(self) -> None:
        while self._ended:
            self._settle_one()


def _size(transfer: Transfer) -> int:
    return sum(len(data) + _BYTES_OF_A_READ for _, data in transfer.reads)


def _limits(request: Request) -> tuple[int, int]:
    """Returns the most bytes and events of a response. No right server comes near them."""
    tokens = (request.max_tokens + request.unread_tokens) * request.width
    scored = tokens + (len(request.prompt) if request.prompt_logprobs else 0)
    whole = request.payload.most_bytes() if request.payload else 0
    listed = max(request.logprobs or 0, request.prompt_logprobs or 0)
    return 2**24 + whole + scored * (4096 + 512 * listed), 64 + 8 * tokens
