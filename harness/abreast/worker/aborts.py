"""The requests of a trial that are given up: those with unread tokens, and a backlog."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .engine import Emit, Request


class Aborts:
    """It aborts each request that has the tokens which are read, and at the end the backlog."""

    def __init__(self, engine: Any, requests: Sequence[Request], backlog: int) -> None:
        self._engine, last = engine, requests[-1]
        self._end = last.id + last.width  # of the ids that are not the backlog's
        ids = range(self._end, self._end + backlog * last.width, last.width)
        self.backlog = [replace(last, id=each) for each in ids]
        self._open = {r.id: r for r in requests if r.unread_tokens or backlog}
        self._aborted: list[tuple[Request, int]] = []  # each with its tokens at that time
        self._begun: set[int] = set()  # of the backlog's outputs

    @property
    def is_due(self) -> bool:
        """Whether any is still to be aborted."""
        return bool(self._open)

    def sparing(self, emit: Emit) -> Emit:
        """Returns an `emit` that hears nothing of the backlog."""

        def own(new: Iterable[tuple[int, Sequence[int]]], prefill: bool = False) -> None:
            pairs = list(new)
            self._begun.update(id for id, _ in pairs if id >= self._end)
            emit((pair for pair in pairs if pair[0] < self._end), prefill)

        return own if self.backlog else emit

    def after_step(self, token_ids: Sequence[Sequence[int]]) -> None:
        """Aborts those whose time has come."""
        ids = []
        for request in list(self._open.values()):
            counts = [len(token_ids[id]) for id in _outputs(request)]
            if min(counts) >= request.max_tokens:
                del self._open[request.id]
                if request.unread_tokens:
                    self._aborted.append((request, sum(counts)))
                    ids.append(request.id)
        ids += [] if self._open else [request.id for request in self.backlog]
        if ids:
            self._engine.abort(ids)

    def settle(self, token_ids: list[list[int]], times_us: list[list[int]]) -> dict[str, int]:
        """Cuts off the tokens that were not to be read, and returns what the aborts came to."""
        if not (self._aborted or self.backlog):
            return {}
        late = 0
        for request, had in self._aborted:
            late += sum(len(token_ids[id]) for id in _outputs(request)) - had
            for id in _outputs(request):
                del token_ids[id][request.max_tokens :], times_us[id][request.max_tokens :]
        waited = sum(request.id not in self._begun for request in self.backlog)
        counts = {"aborts": len(self._aborted), "tokens_after_aborts": late}
        return counts | {"waiting_requests": waited} | dict(self._engine.held())


def _outputs(request: Request) -> range:
    return range(request.id, request.id + request.width)
