"""The first layer of a twin whose output departs from the baseline's."""

import math
from collections import Counter
from collections.abc import Sequence

from abreast.checks.asking import replies_to
from abreast.results.findings import Probe
from abreast.targets.handle import Start
from abreast.targets.launcher import Launcher, Side

Sketches = Sequence[tuple[str, Sequence[float]]]
_APART = {"float32": 1e-4}  # as a share of an output's size
_APART_IN_16_BITS = 2e-2


def departing_layer(
    launcher: Launcher, starts: Sequence[Start], batches: Sequence[list[Probe]], timeout_s: float
) -> str | None:
    """Starts the candidate and the baseline again. Returns None if that shows no such layer."""
    sides = list[Side]()
    try:
        sides += (side for side in launcher.attempt(starts) if isinstance(side, Side))
        if len(sides) < 2 or not all(side.can.is_traceable for side in sides):
            return None
        ours, theirs = (_sketches(side, batches, timeout_s) for side in sides)
    except Exception:  # the twin is already known to be wrong, and that must not be lost
        return None
    finally:
        launcher.stop([side.worker for side in sides])
    dtype = str(sides[0].launch.settings.get("dtype"))
    return first_apart(ours, theirs, _APART.get(dtype, _APART_IN_16_BITS))


def _sketches(side: Side, batches: Sequence[list[Probe]], timeout_s: float) -> Sketches:
    replies = replies_to(batches, side, timeout_s, sketch=True)
    return [sketch for reply in replies for sketch in reply["sketches"]]


def first_apart(ours: Sketches, theirs: Sketches, share: float) -> str | None:
    """Pairs each module's calls in their order. One that only one side makes is passed over."""
    known = _numbered(theirs)
    for call, new in _numbered(ours).items():
        old = known.get(call, ())
        if len(old) == len(new) and math.dist(old, new) > share * math.hypot(*old):
            return call[0]
    return None


def _numbered(sketches: Sketches) -> dict[tuple[str, int], Sequence[float]]:
    calls, found = Counter[str](), {}
    for name, numbers in sketches:
        calls[name] += 1
        found[name, calls[name]] = numbers
    return found
