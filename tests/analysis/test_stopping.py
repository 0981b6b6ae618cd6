"""The stopping rule, on plain numbers."""

from dataclasses import replace

import numpy as np
import pytest

from abreast.analysis.stopping import Standing, StoppingRule, launches_of
from abreast.results import store
from abreast.stats.launches import Launches
from abreast.stats.sequential import LEAST_CALM_STEPS, LEAST_STEPS
from support import RELEASED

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


def cost(times, margin=0.25, **facts):
    """The estimate of a cost that was so many times the baseline's in each launch."""
    return RULE.estimate(Launches([1 / each for each in times], **facts), margin, is_cost=True)


@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        ([1.179, 1.181] * 2, "equivalent"),
        ([1.15, 1.21] * 2, "inconclusive"),
        ([1.24, 1.3] * 2, "inconclusive"),
        ([1.35, 1.36] * 2, "slower"),
    ],
)
def test_a_cost_is_worse_only_when_it_is_shown_to_be_past_its_margin(times, verdict):
    estimate = cost(times)
    assert (estimate.interval[1] < 1, estimate.verdict) == (True, verdict)


@pytest.mark.parametrize(
    ("times", "scatter", "least", "most"),
    [(1, 0.3, 0, 1), (1.25, 0.04, 0, 5), (1.37, 0.04, 400, 500)],
)
def test_a_cost_among_many_rows_fails_soon_past_its_margin_and_seldom_inside(
    times, scatter, least, most
):
    rule, alarms = replace(RULE, family=33), 0
    for logs in np.random.default_rng(0).normal(-np.log(times), scatter, (500, 10)):
        looks = (Launches(np.exp(logs[:n]).tolist()) for n in range(4, 11))
        alarms += any(rule.estimate(seen, 0.25, True).verdict == "slower" for seen in looks)
    assert least <= alarms <= most


def test_the_budget_that_is_needed_ends_with_the_first_row_that_is_likely_to_fail():
    near, past = (
        Standing([cost([times / 1.05, times * 1.05] * 2)], [1] * 4, None, start_s=20)
        for times in (1.26, 1.4)
    )
    assert RULE.budget_needed_s({"a": near}) > 3600
    assert RULE.budget_needed_s({"a": near, "b": past}) <= 2 * RULE.budget_needed_s({"b": past})


@pytest.mark.parametrize(("times", "family"), [([1.1, 1.9] * 2, 33), ([1.26, 1.28] * 2, 1)])
def test_the_budget_for_a_cost_allows_for_all_rows_until_its_rise_is_certain(times, family):
    rule = replace(RULE, family=33)
    estimate = rule.estimate(Launches([1 / each for each in times]), 0.25, is_cost=True)
    [doubt] = rule.doubts({"a": Standing([estimate], [1] * 4, None)})
    assert rule.family_of(doubt) == family


def test_launches_for_the_sake_of_a_cost_count_towards_the_budget():
    def wanted(start_s):
        estimates = [RULE.estimate(Launches(SAME)), cost([1.2, 1.3] * 2)]
        return RULE.wanted({"a": Standing(estimates, [1] * 4, None, start_s=start_s)})

    assert (wanted(1), wanted(30)) == (["a"], [])


def test_start_ups_that_vary_by_a_fifth_raise_false_alarms_within_the_promise():
    result = store.load(RELEASED / "99b5e67/scenarios.json.gz")
    [row] = (m for m in result.summary.metrics if (m.case, m.name) == ("penalties", "startup_s"))
    for trial in result.trials:  # so many would earn a speed its noise ceiling
        trial.counters["turns"] = 200
    like, generator, alarms = launches_of(result, row), np.random.default_rng(0), 0
    assert not like.has_ceiling
    for ratios in np.exp(generator.normal(0, 0.2 * 2**0.5, (1000, 12))).tolist():
        looks = (replace(like, ratios=ratios[:n], rounds=[2] * n) for n in range(1, 13))
        verdicts = (RULE.estimate(seen, 0.25, is_cost=True).verdict for seen in looks)
        alarms += next((each for each in verdicts if each != "inconclusive"), None) == "slower"
    assert alarms <= 10
