"""When each request of a trial arrives: at its time or its mark, or after its conversation's last.

A conversation is a request that follows none, with all that follow it. Concurrency counts those.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .engine import Request


@dataclass(frozen=True)
class Pause:
    """How a request waits for the one that it follows."""

    think_us: int = 0  # from the end of that, and of all that it joins
    gap_us: int = 0  # at the least, from the arrival of that
    joins: tuple[int, ...] = ()  # the places of more requests whose ends it waits for
    overlaps: bool = False  # it waits only for the arrival of that, and not for its end


@dataclass(frozen=True)
class Timing(Pause):
    """The terms on which one request arrives."""

    after_tokens: int = 0
    at_us: int | None = None
    follows: int | None = None  # the place of an earlier request


def conversations_of(follows: Iterable[int | None]) -> list[int]:
    """Returns, for each request, the place of the first in its conversation."""
    firsts: list[int] = []
    for place, earlier in enumerate(follows):
        firsts.append(place if earlier is None else firsts[earlier])
    return firsts


class Arrivals:
    def __init__(
        self, requests: Sequence[Request], timings: Sequence[Timing], concurrency: int | None
    ) -> None:
        self._timings = timings = timings or [Timing()] * len(requests)
        self._requests, self._room = requests, concurrency or len(requests)
        self._firsts = conversations_of(timing.follows for timing in timings)
        self._unfinished = Counter(self._firsts)
        self._coming = deque(
            sorted(self._unfinished, key=lambda p: (timings[p].after_tokens, timings[p].at_us or 0))
        )
        # By place, those that wait for its arrival and for its end.
        self._beside, self._behind = (defaultdict[int, list[int]](list) for _ in range(2))
        for place, timing in enumerate(timings):
            if timing.follows is not None:
                (self._beside if timing.overlaps else self._behind)[timing.follows].append(place)
            for joined in timing.joins:
                self._behind[joined].append(place)
        self._awaited = [1 + len(timing.joins) for timing in timings]
        self._thinking: list[tuple[int, int]] = []  # a heap of times and places
        self._open: dict[int, int] = {}  # their places, by id
        self.arrived_us: dict[int, int] = {}
        self.due: deque[Request] = deque()  # arrived, and not yet given to the engine
        self.release(0, 0)

    def release(self, tokens: int, now_us: int) -> None:
        """Admits the requests whose time or mark has come, as far as there is room."""
        while self._coming and self._room:
            timing = self._timings[self._coming[0]]
            if timing.after_tokens > tokens or (timing.at_us or 0) > now_us:
                break
            self._room -= 1
            # From when it was due, so that a stall counts against all whom it held up.
            self._admit(self._coming.popleft(), now_us if timing.at_us is None else timing.at_us)
        while self._thinking and self._thinking[0][0] <= now_us:
            due_us, place = heapq.heappop(self._thinking)
            self._admit(place, due_us)

    def close(self, request: Request, now_us: int) -> None:
        """Ends a request. What that makes due is admitted by the next `release`."""
        place = self._open.pop(request.id)
        self._count_down(self._behind.pop(place, ()), now_us)
        self._unfinished[first := self._firsts[place]] -= 1
        self._room += not self._unfinished[first]

    def reach(self, tokens: int, now_us: int, outputs: Sequence[Sequence[int]]) -> None:
        """Ends the requests that have all their tokens, and admits those now due."""
        if self._behind or (self._coming and not self._room):
            for request in self._under_way():
                samples = outputs[request.id : request.id + request.width]
                if min(map(len, samples)) >= request.max_tokens:
                    self.close(request, now_us)
        self.release(tokens, now_us)

    def hasten(self, now_us: int) -> None:
        """Ends all open requests and skips to the next mark, for an engine that is idle."""
        for request in self._under_way():
            self.close(request, now_us)
        self.release(self._timings[self._coming[0]].after_tokens if self._coming else 0, now_us)

    def next_us(self) -> int | None:
        """Returns when the next request is due, of those that wait only for the clock."""
        times = [due_us for due_us, _ in self._thinking[:1]]
        if self._coming and self._room and (at := self._timings[self._coming[0]].at_us) is not None:
            times.append(at)
        return min(times, default=None)

    @property
    def has_marks(self) -> bool:
        """Whether some request waits for the others' tokens."""
        return bool(self._coming and self._timings[self._coming[-1]].after_tokens)

    @property
    def waits_for_tokens(self) -> bool:
        """Whether some request arrives or is aborted at a count of tokens."""
        return self.has_marks or any(request.unread_tokens for request in self._requests)

    @property
    def over(self) -> bool:
        return not (self._coming or self._thinking or self._open)

    def times_us(self) -> list[int]:
        """Returns when the request of each output arrived."""
        return [self.arrived_us[r.id] for r in self._requests for _ in range(r.width)]

    def _under_way(self) -> list[Request]:
        return [self._requests[place] for place in self._open.values()]

    def _admit(self, place: int, arrived_us: int) -> None:
        request = self._requests[place]
        self.arrived_us[request.id], self._open[request.id] = arrived_us, place
        self.due.append(request)
        self._count_down(self._beside.pop(place, ()), arrived_us)

    def _count_down(self, waiting: Iterable[int], now_us: int) -> None:
        for place in waiting:
            self._awaited[place] -= 1
            if not self._awaited[place] and (timing := self._timings[place]).follows is not None:
                earliest_us = self.arrived_us[self._requests[timing.follows].id] + timing.gap_us
                heapq.heappush(self._thinking, (max(now_us + timing.think_us, earliest_us), place))
