"""The timed region against a server: each request is sent when it is due, however others fare."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from functools import partial

from ..arrivals import Arrivals
from ..clock import Clock
from ..engine import Request
from .connection import Endpoint, Exchange, Pool

_TICK_S = 0.25
_TIMER_NS = 1_500_000  # a loop's timers are no finer than this
# Parsing waits for the end of the trial, so as to delay no stamp, unless this many reads pile up.
_MOST_READS = 400_000


class Load:
    def __init__(
        self,
        endpoint: Endpoint,
        bodies: Mapping[int, bytes],
        arrivals: Arrivals,
        settle: Callable[[Request, Exchange], None],
        timeout_s: float,
    ) -> None:
        self._endpoint, self._bodies, self._arrivals = endpoint, bodies, arrivals
        self._settle, self._timeout_ns = settle, timeout_s * 1e9
        self._open: set[Exchange] = set()
        self._ended: list[tuple[Request, Exchange]] = []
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
            self._open.add(exchange := Exchange(message, partial(self._end, request)))
            self._pool.send(exchange)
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

    def _end(self, request: Request, exchange: Exchange) -> None:
        self._open.discard(exchange)
        self._ended.append((request, exchange))
        self.ended_ns = self._pool.heard_ns = now = self._now()
        self._tokens += request.max_tokens * request.width
        self._unparsed += len(exchange.reads)
        if self.trouble:
            return
        if "refused" in (exchange.broken or ""):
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
        for exchange in list(self._open):
            exchange.end(cause)
        self._over.set()

    def _settle_one(self) -> None:
        request, exchange = self._ended.pop()
        self._unparsed -= len(exchange.reads)
        self._settle(request, exchange)

    def _settle_ended(self) -> None:
        while self._ended:
            self._settle_one()
