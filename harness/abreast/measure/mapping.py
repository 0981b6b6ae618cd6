"""One untimed pass of each case through the baseline alone, to see which functions it enters."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from abreast.errors import CANNOT_RUN
from abreast.measure import passes
from abreast.measure.survey import ADDED_CALLS, without_feature
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.survey import LinesRun, joined
from abreast.targets.launcher import Launcher, Side


class Entered(NamedTuple):
    """What a case ran, as a traced folder gives it."""

    functions: LinesRun
    tells_all: bool  # its feature ran, and none of its code was hidden from the trace


def map_cases(
    plan: Plan, group: Sequence[Scenario], cases: Sequence[Scenario], launcher: Launcher
) -> Iterator[tuple[str, Entered]]:
    """Yields some cases of a group by name. It ends at a failure, which is a survey's to tell."""
    seed, baseline = random.randrange(1, 2**32), plan.targets[0]
    cases = [case for case in cases if case.kind.name in baseline.can.kinds]
    with suppress(*CANNOT_RUN):
        for side in launcher.launch([plan.start(baseline, group, 2, seed)], seed) if cases else ():
            at_start = side.worker.lines()[0]
            for case in cases:
                launcher.progress.announce(f"mapping {case.name}")
                functions, tells_all = _pass(case, side)
                yield case.name, Entered(joined(at_start, functions), tells_all)
    launcher.stop_all()


def _pass(case: Scenario, side: Side) -> Entered:
    if not side.can.is_traceable or any(passes.lacking(case, [side])):
        return Entered({}, tells_all=False)
    passes.warm_up(case, side)
    counters = side.worker.trial(replace(passes.job(case, side), slowdown={}))["counters"]
    (functions, is_whole), proof = side.worker.lines(), case.settings.gate.proof
    is_proven = not proof or bool(counters.get(proof))
    if proof == ADDED_CALLS:
        side.worker.trial(replace(passes.job(without_feature(case), side), slowdown={}))
        usual = side.worker.lines()[0]
        is_proven = any(lines - usual.get(path, set()) for path, lines in functions.items())
    return Entered(functions, is_whole and is_proven)
