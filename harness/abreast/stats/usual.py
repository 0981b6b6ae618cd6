"""Two usual ways to call a change slower, kept so that calibration can count their errors."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtr

RUNS = 5


def one_run_each(baseline_s: Sequence[float], candidate_s: Sequence[float], margin: float) -> bool:
    """Returns whether, of two adjacent runs, the candidate's is over half the margin slower."""
    return candidate_s[0] > baseline_s[-1] * (1 + margin / 2)


def t_test(baseline_s: Sequence[float], candidate_s: Sequence[float]) -> bool:
    """Returns whether Welch's test, two-sided at 5%, finds the candidate slower."""
    sides = (baseline_s, candidate_s)
    variances = [statistics.variance(side) / len(side) for side in sides]
    gap = statistics.fmean(candidate_s) - statistics.fmean(baseline_s)
    if not sum(variances):
        return gap > 0
    shares = (v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    freedom = sum(variances) ** 2 / sum(shares)
    return bool(stdtr(freedom, -gap / math.sqrt(sum(variances))) < 0.025)
