"""Requests with payloads, as an offline adapter holds them from one reset to the next."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from ..engine import Completion, Emit, Request
from . import Payload
from .parts import Answered


class PayloadQueue:
    """A request's whole answer counts as one token."""

    def __init__(self) -> None:
        self.waiting: dict[int, Payload] = {}
        self.completions: list[Completion] = []
        self.counters: Counter[str] = Counter()
        self._detailed: set[int] = set()

    def takes(self, request: Request) -> bool:
        """Adds it if it has a payload, and returns whether it has."""
        if request.payload:
            self.waiting[request.id] = request.payload
            self._detailed.update([request.id] if request.detailed else [])
        return bool(request.payload)

    def step(self, answer: Callable[[Mapping[int, Payload]], Answered], emit: Emit) -> None:
        """Has some of them answered. Their details are read only once they have their times."""
        answered = answer(self.waiting)
        emit((id, [0]) for id in answered)
        for id, answers in answered.items():
            payload = self.waiting.pop(id)
            self.counters[payload.counter] += len(answers)
            if id in self._detailed:
                self.completions.append(completion_of(id, payload, answers))


def completion_of(id: int, payload: Payload, answers: Sequence[Any]) -> Completion:
    """Returns a request's answers as a check is given them."""
    return cast(Completion, {"id": id, "token_ids": [], **payload.details(answers)})
