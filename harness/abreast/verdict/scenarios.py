"""What scenarios add to a verdict: which to time first, and when too little has been covered."""

import math

from abreast.results.result import Result
from abreast.results.survey import Skip
from abreast.verdict.stopping import Standing

_MORE_WORK = 1.1
_MOST_LAUNCHES_AHEAD = 6  # after which a suspect no longer keeps the others waiting


def is_suspect(result: Result, case: str, standing: Standing) -> bool:
    """Returns whether a scenario goes first: it does more work, or seems slower by its margin."""
    if not result.has_scenarios or len(standing.block_s) >= _MOST_LAUNCHES_AHEAD:
        return False
    if standing.estimates:
        return any(each.seen.middle < -math.log1p(each.margin) for each in standing.estimates)
    counts = (pair for work in result.work if work.case == case for pair in work.counts.values())
    return any(new > _MORE_WORK * old for old, new in counts)


def lost_cases(result: Result) -> list[Skip]:
    """Returns the skips that stand in the way of a pass. Other scenarios are only not covered."""
    main = {case.name for case in result.cases if case.is_main}
    return [skip for skip in result.skips if skip.case in main and not skip.by_choice]


def covers_too_little(result: Result) -> bool:
    """Returns whether fewer of the changed lines ran than `gate.least_coverage` asks."""
    least, coverage = result.main.settings.gate.least_coverage, result.coverage
    return bool(least and coverage and coverage.run_lines < least * coverage.changed_lines)
