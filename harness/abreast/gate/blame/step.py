"""The gate's step after the evidence. It explains the verdict, and never changes it."""

import math
from collections.abc import Iterator
from statistics import fmean

from abreast.errors import CANNOT_RUN, MeasurementFailed, one_line
from abreast.gate.blame.functions import ChangedFunctions, Function
from abreast.gate.blame.shares import blamed, calls_of
from abreast.gate.selection import Selection
from abreast.measure.stacks import Stacks, sampled
from abreast.plan.plan import Plan
from abreast.results.blame import Attribution
from abreast.results.records import Notice
from abreast.results.result import Result
from abreast.results.summary import Pair
from abreast.targets.launcher import Launcher

_MOST_PROFILED = {"slower": 2, "faster": 4}  # cases


def attributions(
    plan: Plan, selection: Selection, result: Result, launcher: Launcher
) -> Iterator[Attribution | Notice]:
    """Yields where the time went in the cases whose speed has changed most.

    A cost that has risen is not profiled, and is blamed only if one function alone can be at fault.
    """
    if not selection.change.statements:
        return
    functions = ChangedFunctions(selection.change)
    alone, cases = _alone(selection, functions), {case.name: case for case in plan.cases}
    profiled = [name for name in _most_changed(result) if name in cases]
    for name in profiled:
        trial_s, sides = _trial_s(result, name), list[Stacks]()
        try:
            sides = list(sampled(plan, cases[name], launcher))
        except (*CANNOT_RUN, MeasurementFailed) as error:
            launcher.stop_all()
            yield Notice(text=f"The case {name} was not profiled: {one_line(error, 300)}")
        yield Attribution(
            case=name,
            added_s=trial_s[1] - trial_s[0],
            functions=list(blamed(name, functions, sides, trial_s, alone)),
            calls=calls_of(functions, sides, trial_s),
        )
    worse = (m for m in result.summary.metrics if m.gated and m.verdict == "slower")
    if alone and not profiled and (cost := next(worse, None)):
        seconds = (cost.baseline, cost.candidate or 0) if cost.unit == "s" else (0, 0)
        found = list(blamed(cost.case, functions, [], seconds, alone))
        yield Attribution(case=cost.case, added_s=found[0].added_s, functions=found, calls=[])


def _most_changed(result: Result) -> Iterator[str]:
    speeds = [m for m in result.summary.metrics if m.gated and not result.is_cost(m)]
    speeds.sort(key=lambda metric: -abs(math.log(metric.speedup or 1)))
    for verdict, most in _MOST_PROFILED.items():
        yield from list(dict.fromkeys(m.case for m in speeds if m.verdict == verdict))[:most]


def _trial_s(result: Result, case: str) -> Pair:
    rounds = [pair for block in result.rounds_by_block(case) for pair in block]
    old, new = (fmean(pair[side].duration_s for pair in rounds) for side in (0, 1))
    return old, new


def _alone(selection: Selection, functions: ChangedFunctions) -> Function | None:
    """Returns the one function that differs in what the sides ran, if nothing else differs."""
    change = selection.change
    if selection.touches_all or not change.is_all_there_is:
        return None
    ran = functions.of(set(change.statements).difference(selection.not_run))
    return ran.pop() if len(ran) == 1 else None
