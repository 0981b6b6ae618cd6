"""From each side's samples to seconds: of each changed function, and of each path of calls.

A profile gives only shares. The seconds are those of the timed trials, so it does not matter that
the machine ran at another speed as each side was sampled.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from abreast.gate.blame.functions import ChangedFunctions, Function
from abreast.measure.stacks import Stacks
from abreast.results.blame import Blame, Call
from abreast.results.summary import Pair

_DEVIATIONS = 3  # of the noise of sampling, that a function's change must exceed
_LEAST_OF_THE_CHANGE = 0.05
_LEAST_DRAWN = 0.005  # of the slower side's trial


def blamed(
    case: str,
    functions: ChangedFunctions,
    sides: Sequence[Stacks],
    trial_s: Pair,
    alone: Function | None = None,
) -> Iterator[Blame]:
    """Yields each changed function whose time has plainly changed.

    If one function `alone` ran, it gets all of the difference, wherever that was spent.
    """
    counts, by_line = [Counter[Function]() for _ in sides], Counter[tuple[Function, int]]()
    for side, stacks in enumerate(sides):
        for stack, count in stacks.counts.items():
            if owner := functions.owner(side, stack):
                counts[side][owner[0]] += count
                by_line[owner] += count if side else 0
    total_s = trial_s[1] - trial_s[0]
    for function in [alone] if alone else sorted({f for each in counts for f in each}):
        terms = zip(counts, sides, trial_s, strict=False)
        parts = [(own[function], stacks.ticks, seconds) for own, stacks, seconds in terms]
        spent_s = [count / ticks * seconds for count, ticks, seconds in parts]
        inside_s = spent_s[1] - spent_s[0] if spent_s else None
        least_s = max(_DEVIATIONS * _noise_s(parts), _LEAST_OF_THE_CHANGE * abs(total_s))
        if alone or abs(inside_s or 0) > least_s:
            lines = {line: by_line[function, line] for line in functions.lines(function)}
            yield Blame(
                scenario=case,
                file=function.file,
                function=function.name,
                line=max(lines, key=lines.__getitem__),
                added_s=total_s if alone else inside_s or 0,
                inside_s=inside_s,
                is_alone=bool(alone),
            )


def _noise_s(parts: Sequence[tuple[int, float, float]]) -> float:
    """Each count is taken to be binomial."""
    variances = (n * max(0, 1 - n / ticks) * (seconds / ticks) ** 2 for n, ticks, seconds in parts)
    return math.sqrt(sum(variances))


def calls_of(functions: ChangedFunctions, sides: Sequence[Stacks], trial_s: Pair) -> list[Call]:
    """Returns the tree of calls, callers first, without those that take next to no time."""
    seconds = defaultdict[tuple[str, ...], list[float]](lambda: [0, 0])
    changed = set[tuple[str, ...]]()
    for side, stacks in enumerate(sides):
        for stack, count in stacks.counts.items():
            path: tuple[str, ...] = ()
            for frame in stack:
                path += (f"{frame.name} ({functions.file_of(side, frame)})",)
                seconds[path][side] += count / stacks.ticks * trial_s[side]
                changed.update([path] if functions.holding(side, frame) else [])
    kept = sorted(path for path, own in seconds.items() if max(own) >= _LEAST_DRAWN * max(trial_s))
    places = {path: place for place, path in enumerate(kept)}
    return [
        Call(
            name=path[-1],
            caller=places.get(path[:-1]),
            seconds=(round(seconds[path][0], 6), round(seconds[path][1], 6)),
            is_changed=path in changed,
        )
        for path in kept
    ]
