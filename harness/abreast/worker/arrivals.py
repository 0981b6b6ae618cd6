"""When each request of a trial arrives: once enough tokens have come, and there is room for it."""

from collections import deque
from collections.abc import Sequence
from itertools import zip_longest

from .clock import Clock
from .engine import Request


class Arrivals:
    def __init__(
        self, requests: Sequence[Request], after_tokens: Sequence[int], concurrency: int | None
    ) -> None:
        marks = [mark or 0 for _, mark in zip_longest(requests, after_tokens)]
        self._requests, self._most = requests, concurrency or len(requests)
        self._coming = deque(sorted(zip(marks, requests, strict=True), key=lambda pair: pair[0]))
        self._arrived_us: dict[int, int] = {}
        self._open: list[Request] = []
        self.due: deque[Request] = deque()  # arrived, and not yet given to the engine
        self.reach(0, 0, ())

    def reach(self, tokens: int, now_us: int, outputs: Sequence[Sequence[int]]) -> None:
        if self._coming and len(self._open) >= self._most:
            self._open = [
                request
                for request in self._open
                if min(map(len, outputs[request.id : request.id + request.width]))
                < request.max_tokens
            ]
        while self._coming and self._coming[0][0] <= tokens and len(self._open) < self._most:
            _, request = self._coming.popleft()
            self._arrived_us[request.id] = now_us
            self._open.append(request)
            self.due.append(request)

    def hasten(self, clock: Clock) -> bool:
        """An idle engine gets the next request now, if there is one: a warm-up ends short."""
        if self._coming:
            self._open.clear()
            self.reach(self._coming[0][0], clock.now() // 1000, ())
        return bool(self.due)

    def times_us(self) -> list[int]:
        """For each output."""
        return [self._arrived_us[r.id] for r in self._requests for _ in range(r.width)]
