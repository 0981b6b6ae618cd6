"""The order of work: start, warm up, then rounds in which every target runs once."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from abreast.measure.lineup import Lineup, Side, file_stem
from abreast.measure.metrics import trial_metrics
from abreast.measure.plan import PlannedCase, PlannedTarget
from abreast.measure.records import Output, Profile, Record, Trial, Warmup
from abreast.paths import portable

# Decode steps all look alike, and each adds about a megabyte to a trace.
PROFILE_TOKENS = 16


class Progress(Protocol):
    def announce(self, activity: str) -> None: ...

    def advance(self, tokens: int) -> None:
        """The running trial has generated this many tokens so far."""


def measure(
    targets: Sequence[PlannedTarget],
    cases: Sequence[PlannedCase],
    *,
    logs: Path,
    profiles: Path | None,
    progress: Progress,
) -> Generator[Record, None, None]:
    """Yields each record as it is made, while every engine is stopped."""
    lineup = Lineup(targets, logs)
    budget = cases[0].settings.budget or float("inf")
    done = 0
    for group in lineup.groups(cases):
        with ExitStack() as closing:
            sides = []
            for side in lineup.launch(group, closing, progress.announce):
                sides.append(side)
                yield side.launch
            for case in group:
                yield from _warm_up(case, sides, progress)
                budget -= yield from _rounds(case, sides, budget / (len(cases) - done), progress)
                if profiles:
                    stem = profiles / file_stem(done, case.name)
                    yield from _profile(case, sides, stem, progress)
                done += 1


def _warm_up(case: PlannedCase, sides: list[Side], progress: Progress) -> Iterator[Warmup]:
    tokens = case.settings.measure.warmup_tokens
    for side in sides if tokens else []:
        progress.announce(f"warming up {side.launch.target}")
        # Never on another case's prefixes, even in a suite that keeps the cache between trials.
        reply = side.worker.trial(_requests(case, tokens), keep_prefix_cache=False)
        yield Warmup(**_identity(case, side), duration_s=reply["duration_s"])


def _rounds(
    case: PlannedCase, sides: list[Side], allowed_s: float, progress: Progress
) -> Generator[Trial, None, float]:
    """Returns the seconds spent. A round is whole or absent, and the first always runs."""
    requests = _requests(case)
    repeats = case.settings.measure.repeats
    began = time.perf_counter()
    for index in range(repeats):
        if index and (time.perf_counter() - began) * (index + 1) / index > allowed_s:
            break
        # Reversing the order keeps a steady drift from always favouring one target.
        for side in reversed(sides) if index % 2 else sides:
            progress.announce(f"round {index + 1}/{repeats}: {side.launch.target}")
            reply = side.worker.trial(requests, _keeps_cache(case), progress.advance)
            outputs = [Output(**output) for output in reply.pop("outputs")]
            metrics = trial_metrics(outputs, case.workload.prompt_tokens, reply["duration_s"])
            yield Trial(
                **_identity(case, side), round=index, metrics=metrics, outputs=outputs, **reply
            )
    return time.perf_counter() - began


def _profile(
    case: PlannedCase, sides: list[Side], stem: Path, progress: Progress
) -> Iterator[Profile]:
    for position, side in enumerate(sides):
        progress.announce(f"profiling {side.launch.target}")
        path = Path(f"{stem}.{file_stem(position, side.worker.target.engine)}.pt.trace.json")
        side.worker.profile(_requests(case, PROFILE_TOKENS), _keeps_cache(case), path.absolute())
        yield Profile(**_identity(case, side), path=portable(path))


def _requests(case: PlannedCase, most_tokens: int | None = None) -> list[dict[str, Any]]:
    sampling = case.settings.sampling.model_dump()
    return [
        request.model_dump()
        | sampling
        | {"max_tokens": min(request.max_tokens, most_tokens or request.max_tokens)}
        for request in case.workload.requests
    ]


def _keeps_cache(case: PlannedCase) -> bool:
    return not case.settings.measure.reset_prefix_cache


def _identity(case: PlannedCase, side: Side) -> dict[str, Any]:
    return {"case": case.name, "target": side.launch.target, "launch": side.launch.id}
