"""The stopping rule, on plain numbers."""

import pytest

from abreast.analysis.stopping import Standing, StoppingRule
from abreast.stats.launches import Launches
from abreast.stats.sequential import LEAST_CALM_STEPS, LEAST_STEPS

RULE = StoppingRule(margin=0.03, budget_s=100)
SAME, SLOWER, NOISY = [1.0001, 0.9999] * 2, [0.8001, 0.7999] * 2, [0.9, 1.1] * 2


def standing(*metrics, block_s=1.0, steps=LEAST_STEPS, lag=1):
    return Standing([RULE.estimate(Launches(each)) for each in metrics], [block_s] * 4, steps, lag)


@pytest.mark.parametrize(
    ("standings", "verdict", "wanted"),
    [
        ({"a": standing(SAME)}, "pass", []),
        ({"a": standing(SAME), "b": standing(NOISY)}, "inconclusive", ["b"]),
        ({"a": standing(SAME, NOISY)}, "inconclusive", ["a"]),
        ({"a": standing(SLOWER), "b": standing(NOISY)}, "regression", []),
        ({"a": standing(NOISY, block_s=26)}, "inconclusive", []),
        ({"a": standing(SAME, steps=10)}, "pass", ["a"]),
        ({"a": standing(SAME, steps=LEAST_CALM_STEPS)}, "pass", []),
        ({"a": standing(SAME, steps=LEAST_CALM_STEPS, lag=2)}, "pass", ["a"]),
    ],
)
def test_the_verdict_so_far_and_the_cases_that_go_on(standings, verdict, wanted):
    assert (RULE.verdict(standings), RULE.wanted(standings)) == (verdict, wanted)


@pytest.mark.parametrize("standings", [{}, {"a": standing()}, {"a": standing(SAME[:3])}])
def test_too_little_to_compare_is_never_a_pass(standings):
    assert RULE.verdict(standings) == "inconclusive"
