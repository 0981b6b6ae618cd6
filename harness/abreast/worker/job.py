"""What the harness asks of a worker in one pass. Both ends of the channel use this class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Fields = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """A batch of requests, with the terms on which they arrive and the way they are watched."""

    requests: Sequence[Fields]  # of each Request, but for its id
    timings: Sequence[Fields] = ()  # of each one's Timing; with none, all arrive at once
    concurrency: int | None = None
    backlog: int = 0  # copies of the last request, which wait behind all and are never answered
    history: Sequence[Fields] = ()  # requests that a proposer has learnt from beforehand
    timeout_s: float = 300
    keep_prefix_cache: bool = False
    collect_garbage: bool = False  # beforehand, off the clock
    slowdown: Fields = field(default_factory=dict)  # to plant
    in_turns: bool = False
    by_layer: bool = False  # a turn may end inside a step
    core: int | None = None  # on which each turn wakes
    trace: str | None = None  # the path for a torch trace
    profile: str | None = None  # likewise, and the reply has each function's own time
    sketch: bool = False  # the reply has a few numbers of each module's output, in order
    count: bool = False  # the reply has the counts of the work done

    @property
    def is_profiled(self) -> bool:
        """Whether it runs under a profiler, and so may be as slow as a start."""
        return bool(self.trace or self.profile or self.count)
