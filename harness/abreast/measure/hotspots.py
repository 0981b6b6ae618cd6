"""Profiling the two sides of a comparison, in passes that are not timed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from abreast.measure.blocks import one_round
from abreast.measure.jobs import PROFILE_TOKENS, identity, job
from abreast.measure.lineup import Side, trace_path
from abreast.plan.cases import PlannedCase
from abreast.results.records import Profile
from abreast.system.paths import portable

_LEAST_S = 1e-5  # thousands of functions take less, and would fill the result


def profile(case: PlannedCase, sides: Sequence[Side], stem: Path) -> Iterator[Profile]:
    """In turns where they can: passes made apart would differ most in whatever is largest."""
    paths = [trace_path(stem, side) for side in sides]
    jobs = [
        job(case, side, PROFILE_TOKENS) | {"profile": str(path.absolute())}
        for side, path in zip(sides, paths, strict=True)
    ]
    if len(sides) == 2:
        rounds = [one_round(case, sides, jobs, order) for order in ((0, 1), (1, 0))]
    else:
        rounds = [[sides[0].worker.trial(jobs[0])]]
    for side, path, replies in zip(sides, paths, zip(*rounds, strict=True), strict=True):
        seconds: dict[str, dict[str, float]] = defaultdict(dict)
        for reply in replies:
            for kind, times in reply["own_times"].items():
                for name, spent in times.items():
                    if spent > _LEAST_S:
                        seconds[kind][name] = seconds[kind].get(name, 0) + spent / len(replies)
        saved = portable(path) if replies[0]["own_times"]["operator"] else None
        yield Profile(**identity(case, side), path=saved, own_times_s=seconds)
