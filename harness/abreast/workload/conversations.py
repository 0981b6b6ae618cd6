"""Which requests of a file wait for which, and for how long."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.errors import BadInput
from abreast.results.workload import Request
from abreast.suite.settings import WorkloadSettings
from abreast.worker.arrivals import Pause

_LONGEST_US = 7 * 86_400_000_000
_SECOND_US = 1_000_000


class Mark(NamedTuple):
    """What a row says of its place in a conversation."""

    session: str
    parent: str | None = None  # the session that has started it, as a sub-agent
    took_us: int | None = None  # from its arrival to the end of its answer


class FirstSessions:
    """Admits the rows of as many conversations as are wanted, in the order met."""

    def __init__(self, settings: WorkloadSettings) -> None:
        self._room = settings.conversations
        self._admitted: set[str] = set()

    def admits(self, mark: Mark | None) -> bool:
        """Returns whether a row is wanted. One with no session is a conversation by itself."""
        if not isinstance(self._room, int):
            return True
        if not (mark and self._admitted & {mark.session, mark.parent}):
            if not self._room:
                return False
            self._room -= 1
        self._admitted |= {mark.session} if mark else set()
        return True


def link(requests: Sequence[Request], marks: Sequence[Mark | None]) -> None:
    """Makes each request of a session wait for those before it. They must be in order of time.

    It waits for those of its sub-agents too, but for none that had not ended when it came.
    """
    starts = [request.at_us or 0 for request in requests]
    took = [mark and mark.took_us for mark in marks]
    # Times that were cut to whole seconds would make a prompt reply look like an overlap.
    slack = 0 if any(start % _SECOND_US for start in starts) else _SECOND_US
    latest, unawaited = dict[str, int](), defaultdict[str, list[int]](list)
    for place, mark in ((place, mark) for place, mark in enumerate(marks) if mark):
        before = latest.get(mark.session, latest.get(mark.parent or ""))
        if before is not None:
            start, waiting = starts[place], sorted({before, *unawaited[mark.session]})
            ended = [p for p in waiting if starts[p] + (took[p] or 0) <= start + slack]
            last = ended[-1] if ended else before
            ends = [starts[p] + spent for p in ended if (spent := took[p]) is not None]
            pause = Pause(joins=tuple(ended[:-1]), overlaps=not ended)
            if ended and len(ends) == len(ended):
                pause = replace(pause, think_us=max(0, start - max(ends)))
            else:
                pause = replace(pause, gap_us=start - starts[last])
            request = requests[place]
            request.at_us, request.follows, request.pause = None, last, pause
            for name in filter(None, (mark.session, mark.parent)):  # it now stands for those
                unawaited[name] = [p for p in unawaited[name] if p not in ended]
        latest[mark.session] = place
        for name in filter(None, (mark.session, mark.parent)):
            unawaited[name].append(place)


def pace(requests: Sequence[Request], settings: WorkloadSettings) -> tuple[float, float]:
    """Gives requests their times and pauses as a trial has them. Raises BadInput if it is too long.

    Returns the seconds of all pauses within conversations, as recorded and as replayed.
    """

    def paced(us: int) -> int:
        scaled = round(us * settings.time_scale)
        return min(scaled, round(settings.max_idle * 1e6)) if settings.max_idle else scaled

    # With a number of conversations at once, each starts as soon as there is room.
    is_closed = settings.concurrency or not settings.time_scale
    keeps_times = not (is_closed and any(request.pause for request in requests))
    recorded = replayed = clock = 0
    last_us, earliest = None, list[int]()
    for request in requests:
        if (pause := request.pause) and request.follows is not None:
            own = replace(pause, think_us=paced(pause.think_us), gap_us=paced(pause.gap_us))
            recorded += pause.think_us + pause.gap_us
            replayed += (waited := own.think_us + own.gap_us)
            request.pause = own
            earliest.append(earliest[request.follows] + waited)
            continue
        if request.at_us is not None:
            clock += paced(request.at_us - (request.at_us if last_us is None else last_us))
            last_us, request.at_us = request.at_us, clock if keeps_times else None
        earliest.append(0 if settings.request_rate else request.at_us or 0)
    if max(earliest) > _LONGEST_US:
        raise BadInput("The replay would take over a week; lower --time-scale or --num-prompts.")
    return recorded / 1e6, replayed / 1e6
