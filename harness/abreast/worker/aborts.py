"""The requests of a trial that are given up: those with unread tokens, and a backlog."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .engine import Emit, Request


class Aborts:
    """It aborts each request that has the tokens which are read, and at the end the backlog."""

    def __init__(self, engine: Any, requests: Sequence[Request], backlog: int) -> None:
        self._engine, self._requests, last = engine, requests, requests[-1]
        self._outputs = last.id + last.width
        ids = range(self._outputs, self._outputs + backlog * last.width, last.width)
        self.backlog = [replace(last, id=each) for each in ids]
        self._open = {r.id: r for r in requests if r.unread_tokens or backlog}
        self._had: dict[int, int] = {}  # by aborted request, its tokens at that time
        self._begun: set[int] = set()  # of the backlog's outputs

    @property
    def is_due(self) -> bool:
        """Whether any is still to be aborted."""
        return bool(self._open)

    def sparing(self, emit: Emit) -> Emit:
        """Returns an `emit` that hears nothing of the backlog."""

        def own(new: Iterable[tuple[int, Sequence[int]]], prefill: bool = False) -> None:
            pairs = list(new)
            self._begun.update(id for id, _ in pairs if id >= self._outputs)
            emit((pair for pair in pairs if pair[0] < self._outputs), prefill)

        return own if self.backlog else emit

    def after_step(self, token_ids: Sequence[Sequence[int]]) -> None:
        """Aborts those whose time has come."""
        ended = [r for r in self._open.values() if len(token_ids[r.id]) >= r.max_tokens]
        unread = [r.id for r in map(self._open.pop, [r.id for r in ended]) if r.unread_tokens]
        self._had |= {id: len(token_ids[id]) for id in unread}
        if ids := unread + ([] if self._open else [request.id for request in self.backlog]):
            self._engine.abort(ids)

    def settle(self, token_ids: list[list[int]], times_us: list[list[int]]) -> dict[str, int]:
        """Cuts off the tokens that were not to be read, and returns what the aborts came to."""
        if not (self._had or self.backlog):
            return {}
        late = sum(len(token_ids[id]) - count for id, count in self._had.items())
        for request in (each for each in self._requests if each.id in self._had):
            del token_ids[request.id][request.max_tokens :]
            del times_us[request.id][request.max_tokens :]
        waited = sum(request.id not in self._begun for request in self.backlog)
        counts = {"aborts": len(self._had), "tokens_after_aborts": late, "waiting_requests": waited}
        return counts | dict(self._engine.held())
