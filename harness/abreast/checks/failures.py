"""Does the candidate fail more requests than the baseline?"""

from collections.abc import Sequence

from abreast.checks.outputs import Finding
from abreast.results.records import Trial
from abreast.stats.fit import at_least
from abreast.stats.sequential import ERROR_RATE

FAILURES = "failed-requests"


Tally = tuple[int, int]  # requests that failed, and all


def tally(trials: Sequence[Trial]) -> Tally:
    failed = sum(bool(output.error) for trial in trials for output in trial.outputs)
    return failed, sum(len(trial.outputs) for trial in trials)


def more_failures(baseline: Tally, candidate: Tally) -> Finding:
    """Any, where the baseline has none. Otherwise more than chance gives one of two equal sides."""
    (old, old_total), (new, new_total) = baseline, candidate
    chance = at_least(new, old + new, new_total / max(1, old_total + new_total))
    detail = f"{new:,} of {new_total:,} requests failed, against {old:,} of {old_total:,}"
    return Finding("failed" if new and (not old or chance < ERROR_RATE) else "passed", detail)
