"""When each request of a trial arrives: at its time or its mark, and once there is room for it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from .engine import Request


@dataclass(frozen=True)
class Timing:
    """The terms on which one request arrives."""

    after_tokens: int = 0
    at_us: int | None = None
    follows: int | None = None  # the place of the request whose end it waits for


class Arrivals:
    def __init__(
        self, requests: Sequence[Request], timings: Sequence[Timing], concurrency: int | None
    ) -> None:
        pairs = list(zip(timings or [Timing()] * len(requests), requests, strict=True))
        firsts = (pair for pair in pairs if pair[0].follows is None)
        self._coming = deque(sorted(firsts, key=lambda p: (p[0].after_tokens, p[0].at_us or 0)))
        self._followers = {requests[t.follows].id: r for t, r in pairs if t.follows is not None}
        self._requests, self._most = requests, concurrency or len(requests)
        self._open: dict[int, Request] = {}
        self.arrived_us: dict[int, int] = {}
        self.due: deque[Request] = deque()  # arrived, and not yet given to the engine
        self.release(0, 0)

    def release(self, tokens: int, now_us: int) -> None:
        """Admits the requests whose time or mark has come, as far as there is room."""
        while self._coming and len(self._open) < self._most:
            timing, request = self._coming[0]
            if timing.after_tokens > tokens or (timing.at_us or 0) > now_us:
                return
            self._coming.popleft()
            # From when it was due, so that a stall counts against all whom it held up.
            self._admit(request, now_us if timing.at_us is None else timing.at_us)

    def close(self, request: Request, now_us: int) -> None:
        """Ends a request. A conversation's next turn takes over its place."""
        del self._open[request.id]
        if follower := self._followers.pop(request.id, None):
            self._admit(follower, now_us)

    def reach(self, tokens: int, now_us: int, outputs: Sequence[Sequence[int]]) -> None:
        """Ends the requests that have all their tokens, and admits those now due."""
        if self._followers or (self._coming and len(self._open) >= self._most):
            for request in list(self._open.values()):
                samples = outputs[request.id : request.id + request.width]
                if min(map(len, samples)) >= request.max_tokens:
                    self.close(request, now_us)
        self.release(tokens, now_us)

    def hasten(self, now_us: int) -> None:
        """Ends all open requests and skips to the next mark, for an engine that is idle."""
        for request in list(self._open.values()):
            self.close(request, now_us)
        if self._coming:
            self.release(self._coming[0][0].after_tokens, now_us)

    def next_us(self) -> int | None:
        """Returns when the next request is due, if it waits only for the clock."""
        return self._coming[0][0].at_us if self._coming and len(self._open) < self._most else None

    @property
    def has_marks(self) -> bool:
        """Whether some request waits for the others' tokens."""
        return bool(self._coming and self._coming[-1][0].after_tokens)

    @property
    def waits_for_tokens(self) -> bool:
        """Whether some request arrives or is aborted at a count of tokens."""
        return self.has_marks or any(request.unread_tokens for request in self._requests)

    @property
    def over(self) -> bool:
        return not (self._coming or self._open)

    def times_us(self) -> list[int]:
        """Returns when the request of each output arrived."""
        return [self.arrived_us[r.id] for r in self._requests for _ in range(r.width)]

    def _admit(self, request: Request, arrived_us: int) -> None:
        self.arrived_us[request.id] = arrived_us
        self._open[request.id] = request
        self.due.append(request)
