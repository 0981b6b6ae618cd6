"""A server's trial of requests with payloads, whose answers are not streamed."""

import json
from typing import Any

from ..engine import Completion, Request
from ..kinds.parts import OfServers
from ..kinds.queue import completion_of
from .address import excerpt
from .connection import Transfer
from .reply import Malformed
from .trial import ServerTrial


class WholeTrial(ServerTrial):
    """Each request has one answer, which comes whole and counts as one token."""

    def __init__(self, part: OfServers, *terms: Any) -> None:
        super().__init__(*terms)
        self._part = part
        self._done: list[Completion] = []

    def _settle(self, request: Request, transfer: Transfer) -> None:
        assert request.payload
        body = b"".join(data for _, data in transfer.reads).decode(errors="replace")
        if transfer.broken or transfer.status != 200:
            self._fail(request, transfer.broken or f"HTTP {transfer.status}", excerpt(body))
            return
        try:
            answers = self._part.answers_in(json.loads(body), request.payload)
        except Malformed as error:
            self._fail(request, "malformed answer", str(error))
            return
        except (ValueError, LookupError, TypeError, RecursionError):
            self._fail(request, "malformed answer", excerpt(body))
            return
        arrival_us, end_us = self._arrivals.arrived_us[request.id], transfer.reads[-1][0] // 1000
        self._outputs[request.id] = {
            "token_ids": [0],
            "times_us": [end_us],
            "arrival_us": arrival_us,
        }
        self._counters.update({"steps": 1, request.payload.counter: len(answers)})
        if request.detailed:
            self._done.append(completion_of(request.id, request.payload, answers))

    def _answers(self) -> list[Completion]:
        return self._done
