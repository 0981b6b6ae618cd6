"""HTTP connections that do little more than note when each piece of a response came."""

import asyncio
import math
import re
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httptools

from ..clock import Clock
from .address import headers

_DONE = re.compile(rb"(?:^|[\r\n])data: ?\[DONE\]")
_LINGER_S = 0.05  # for the body's end to follow [DONE]
_STALE_NS = 1_000_000_000
OVER_THE_LIMIT = "response far longer than asked"
CANCELLED = "cancelled"


class Endpoint(NamedTuple):
    urls: Mapping[int, str]  # by request, all of one server
    keep_alive: bool = True
    tls: ssl.SSLContext | None = None


@dataclass(eq=False, slots=True)
class Transfer:
    message: bytes
    on_end: Callable[["Transfer"], None]
    owed: int = 0  # tokens that have yet to be counted
    bytes_left: float = math.inf  # before it is given up
    events_left: float = math.inf
    wanted: list[int] | None = None  # by sample, the token ids after which it is to be aborted
    status: int = 0
    reads: list[tuple[int, bytes]] = field(default_factory=list)  # nanoseconds, and body
    ended: bool = False
    broken: str | None = None  # a cause, if the connection failed
    connection: "_Connection | None" = None

    @property
    def is_read(self) -> bool:
        """Whether all that is wanted has come, up to the end of an event."""
        is_enough = self.wanted is not None and max(self.wanted) <= 0
        return is_enough and self.reads[-1][1].endswith(b"\n\n")

    def end(self, broken: str | None = None) -> None:
        if not self.ended:
            self.ended, self.broken, self.message = True, broken, b""
            self.on_end(self)

    def cancel(self) -> None:
        """Closes its connection, as a client does that has lost patience."""
        if self.connection:
            self.connection.leave(self, CANCELLED)
        self.end(CANCELLED)


class _Connection(asyncio.Protocol):
    def __init__(self, pool: "Pool") -> None:
        self._pool, self._parser = pool, httptools.HttpResponseParser(self)
        self._transfer: Transfer | None = None
        self._now, self._was_stale = 0, False
        self._used_ns = time.perf_counter_ns()  # by the wall, since a stopped server's timers run

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._pool.all.add(self)

    def send(self, transfer: Transfer) -> None:
        if transfer.ended:  # it was cancelled while this was connecting
            self.transport.close()
            return
        self._transfer, transfer.connection = transfer, self
        self._was_stale = time.perf_counter_ns() - self._used_ns > _STALE_NS
        self.transport.write(transfer.message)

    def data_received(self, data: bytes) -> None:
        self._now = self._pool.clock.now()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._end("not HTTP")
        if transfer := self._transfer:
            transfer.bytes_left -= len(data)
            if transfer.bytes_left < 0 or transfer.events_left < 0:
                self._end(OVER_THE_LIMIT)
            elif transfer.is_read:
                self._end(None)

    def on_headers_complete(self) -> None:
        if self._transfer:
            self._transfer.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        if transfer := self._transfer:
            transfer.reads.append((self._now, body))
            if events := body.count(b"data:"):  # a keep-alive comment is no sign of life
                transfer.events_left -= events
                self._pool.heard_ns = self._now
                if self._pool.on_events:
                    self._pool.on_events(transfer, body)
            if b"[DONE]" in body and _DONE.search(body):
                self._pool.loop.call_later(_LINGER_S, self.leave, transfer)

    def on_message_complete(self) -> None:
        if (transfer := self._transfer) and transfer.status >= 200:
            self._transfer = None
            if self._pool.reuses and transfer.status == 200 and self._parser.should_keep_alive():
                self._used_ns = time.perf_counter_ns()
                self._pool.idle.append(self)
            else:
                self.transport.close()
            transfer.end()

    def connection_lost(self, error: Exception | None) -> None:
        self._pool.all.discard(self)
        if (transfer := self._transfer) and not transfer.status and self._was_stale:
            self._transfer = None  # the server gave up an idle connection as we wrote to it
            self._pool.send(transfer)
        self._end("connection lost")

    def leave(self, transfer: Transfer, broken: str | None = None) -> None:
        if self._transfer is transfer:
            self._end(broken)

    def _end(self, broken: str | None) -> None:
        transfer, self._transfer = self._transfer, None
        self.transport.abort()
        if transfer:
            transfer.end(broken)


class Pool:
    """It has no limit: a request never waits here for another."""

    def __init__(self, endpoint: Endpoint, loop: asyncio.AbstractEventLoop) -> None:
        self._urls, self.reuses, self._tls = endpoint
        self._url, self.loop = urlsplit(next(iter(self._urls.values()))), loop
        self.idle: deque[_Connection] = deque()
        self.all: set[_Connection] = set()
        self.clock = Clock()
        self.heard_ns = 0
        self.on_events: Callable[[Transfer, bytes], None] | None = None
        self._connecting: set[asyncio.Task[None]] = set()
        self._closed = False
        fields = headers() | {"Host": self._url.netloc, "Content-Type": "application/json"}
        self._heads: dict[str, bytes] = {}
        for url in set(self._urls.values()):
            place = urlsplit(url)._replace(scheme="", netloc="").geturl()
            lines = [f"POST {place} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
            self._heads[url] = "\r\n".join([*lines, "Content-Length: "]).encode()

    def message(self, request: int, body: bytes) -> bytes:
        return b"%s%d\r\n\r\n%s" % (self._heads[self._urls[request]], len(body), body)

    async def connect(self) -> _Connection:
        port = self._url.port or (443 if self._tls else 80)
        _, connection = await self.loop.create_connection(
            lambda: _Connection(self), str(self._url.hostname), port, ssl=self._tls
        )
        return connection

    def send(self, transfer: Transfer) -> None:
        while self.idle:
            if not (connection := self.idle.popleft()).transport.is_closing():
                connection.send(transfer)
                return
        if not self._closed:
            self._connecting.add(task := self.loop.create_task(self._connect_for(transfer)))
            task.add_done_callback(self._connecting.discard)

    def close(self) -> None:
        self._closed = True
        for task in self._connecting:
            task.cancel()
        for connection in list(self.all):
            connection.transport.abort()

    async def _connect_for(self, transfer: Transfer) -> None:
        try:
            (await self.connect()).send(transfer)
        except OSError as error:
            transfer.end(f"no connection ({error.strerror or type(error).__name__})")
