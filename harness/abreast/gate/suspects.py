"""The scenarios that are timed ahead of the others, since one regression ends the measuring."""

import math
from collections.abc import Mapping

from abreast.analysis.stopping import Standing, StoppingRule
from abreast.results.result import Result

_MORE_WORK = 1.1  # in a survey's count
_MOST_LAUNCHES_AHEAD = 6  # after which a suspect no longer keeps the others waiting
_MOST_SHARE_AHEAD = 0.5  # of the budget, likewise


def suspects(result: Result, rule: StoppingRule, standings: Mapping[str, Standing]) -> list[str]:
    """Returns the scenarios that seem slower, or else one whose cost seems past its margin.

    A cost that has risen shows in every engine that starts, and takes five launches or so to
    prove. Following it in several scenarios would spend the budget before any had that many.
    """
    if not result.has_scenarios or rule.spent_s(standings) > _MOST_SHARE_AHEAD * rule.budget_s:
        return []
    early = {n: each for n, each in standings.items() if len(each.block_s) < _MOST_LAUNCHES_AHEAD}
    if slower := [name for name, each in early.items() if _seems_slower(result, name, each)]:
        return slower
    costly = [
        (len(each.block_s), excess, name)
        for name, each in early.items()
        if (excess := _excess(each, of_costs=True)) > 0
    ]
    return [max(costly)[-1]] if costly else []


def _seems_slower(result: Result, case: str, standing: Standing) -> bool:
    """A scenario that has not been timed yet seems so if it does more work."""
    if standing.estimates:
        return _excess(standing, of_costs=False) > 0
    counts = (pair for work in result.work if work.case == case for pair in work.counts.values())
    return any(new > _MORE_WORK * old for old, new in counts)


def _excess(standing: Standing, of_costs: bool) -> float:
    """Returns how far its worst speed or cost seems to lie past the margin, as a log ratio."""
    estimates = (each for each in standing.estimates if each.is_cost == of_costs)
    return max((-each.seen.middle - math.log1p(each.margin) for each in estimates), default=0)
