"""What a script has to show, and its prompts in few characters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from abreast.errors import Unsupported
from abreast.plan.scenarios import Scenario
from abreast.targets.syntax import Target
from abreast.worker.engine import LOGGED, Request, Setup, numbered

# The last three are named as their metrics.
Shown = Literal["outputs", "time", "startup_s", "peak_memory_mib", "memory_growth_mib"]
_MOST_SPELLED = 400  # tokens
_MOST_REQUESTS = 5000
_LEAST_SHARED = 16  # tokens, which fill the smallest block of a cache


@dataclass(frozen=True)
class Regression:
    """Some requests that the candidate answers more slowly than the baseline, or otherwise."""

    title: str
    case: Scenario
    requests: Sequence[Request]
    shows: Shown = "outputs"
    is_private: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # over the case's own
    longest_request: int = 0  # that the engine was sized for, if that is not the case's
    backlog: int = 0
    at_once: int | None = None

    @property
    def spells_prompts(self) -> bool:
        """Whether the script has their very tokens. If not, it draws others of the same shapes."""
        is_short = sum(len(request.prompt) for request in self.requests) <= _MOST_SPELLED
        return is_short and self.shows == "outputs" and not self.is_private

    def public_requests(self) -> Sequence[Request]:
        """Returns them for a script that needs their text. Raises Unsupported if it is private."""
        if self.is_private:
            raise Unsupported("it would hold your own requests, which share_prompts=true allows")
        return self.requests

    def shapes(self) -> list[tuple[int, int, int]]:
        """Returns for each prompt an earlier one, the tokens that they share, and its length."""
        prompts, found = [request.prompt for request in self.requests], []
        by_start = defaultdict[tuple[int, ...], list[int]](list)
        for place, prompt in enumerate(prompts):
            alike = by_start[tuple(prompt[:_LEAST_SHARED])]
            shared = {earlier: _shared(prompt, prompts[earlier]) for earlier in alike} or {0: 0}
            found.append((max(shared, key=shared.__getitem__), max(shared.values()), len(prompt)))
            alike += [place] if len(prompt) >= _LEAST_SHARED else []
        return found

    def sized(self, setup: Setup) -> Setup:
        """Returns the case's, with room for these requests too."""
        lengths = [(len(r.prompt) + r.max_tokens + r.unread_tokens, r.width) for r in self.requests]
        longest = max(self.longest_request or setup.longest_request, max(lengths)[0])
        total = max(longest, setup.total_tokens, sum(length * width for length, width in lengths))
        count = max(setup.num_requests, sum(width for _, width in lengths))
        return replace(setup, num_requests=count, longest_request=longest, total_tokens=total)


def of_workload(title: str, case: Scenario, target: Target) -> Regression:
    """Returns one with the case's own requests, as this target is sent them. Raises Unsupported."""
    workload, settings = case.workload, case.settings
    if workload.is_private and workload.own_settings:
        raise Unsupported("it would hold the settings of your own requests")
    if workload.is_too_long_to_judge or len(workload.requests) > _MOST_REQUESTS:
        raise Unsupported("its requests are too many for a short script")
    honoured = {"chat", LOGGED} if target.spec.is_server else set()
    sent = numbered(case.kind.sent(each, settings.sampling, honoured) for each in workload.requests)
    return Regression(
        title,
        case,
        [each.spelled_out() for each in sent],
        is_private=workload.is_private,
        backlog=settings.workload.backlog,
        at_once=settings.workload.concurrency,
    )


def _shared(one: Sequence[int], other: Sequence[int]) -> int:
    unlike = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))
