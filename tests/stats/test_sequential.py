import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abreast.analysis.calibration import t_test
from abreast.analysis.stopping import StoppingRule
from abreast.measure.passes import balanced_orders
from abreast.stats import sequential
from abreast.stats.launches import Launches, Usual, usual_noise
from abreast.stats.ratio import noise

ratios = st.lists(st.floats(0.5, 2), min_size=4, max_size=30)
families = st.integers(1, 1000)


def interval(values, family=1):
    return sequential.interval(Launches(values), family).bounds


def test_the_looks_together_spend_no_more_than_the_error_rate():
    shares = [sequential.students_share(n) + sequential.capped_share(n) for n in range(1, 5000)]
    assert shares[0] == 0
    assert min(shares[1:]) > 0
    assert 0.999 < sum(shares) <= 1


def test_each_look_is_students_interval_at_its_share():
    values = [1.01, 0.99, 1.02, 1.0]
    logs = [math.log(value) for value in values]
    share = 0.75 / 5
    own, shared = (
        stats.ttest_1samp(logs, 0).confidence_interval(1 - 2 * 0.01 * share / family)
        for family in (1, 3)
    )
    assert interval(values, family=3) == pytest.approx([math.exp(own.low), math.exp(shared.high)])
    gain = interval([2 * value for value in values], family=3)
    assert gain == pytest.approx([2 * math.exp(x) for x in shared])
    assert sequential.interval(Launches(values[:3]), family=1) is None


def test_two_launches_in_turns_settle_a_large_change_and_no_small_one():
    def verdict(*values, in_turns=True, usual=None):
        seen = Launches(values, [4, 4], 0.02, in_turns, usual)
        return StoppingRule(0.03, 100).estimate(seen).verdict

    assert (verdict(1.59, 1.46), verdict(0.8, 0.81)) == ("faster", "slower")
    assert verdict(0.9, 0.9) == verdict(1.59, 1.46, in_turns=False) == "inconclusive"
    assert verdict(0.9, 0.9, usual=Usual(0.005, 0.02)) == "slower"


@pytest.mark.parametrize(
    ("values", "round_noise", "basis"),
    [([1, 1.01], 0.02, "remembered"), ([1, 1.01], 0.05, "fresh"), ([1, 1.05], 0.02, "fresh")],
)
def test_the_usual_noise_is_dropped_when_rounds_or_launches_are_noisier(values, round_noise, basis):
    seen = Launches(values, [8, 8], round_noise, True, Usual(0.005, 0.02))
    assert sequential.interval(seen, family=1).basis == basis


def test_launches_of_one_round_have_a_ceiling_only_if_it_is_long_and_its_noise_counts_in_that():
    seen = Launches([0.95, 0.95], [1, 1], None, True, Usual(0.003, 0.004), turns=400)
    assert seen.ceiling() == (pytest.approx(3 * 0.005), "remembered")
    assert sequential.interval(seen, family=1).bounds[1] < 1
    assert sequential.interval(replace(seen, turns=20), family=1) is None


def test_the_usual_noise_is_what_rounds_do_not_explain():
    generator = random.Random(0)
    scatter = math.hypot(0.01, 0.03 / 2)
    earlier = [
        Launches([generator.lognormvariate(change / 100, scatter) for _ in range(4)], [4] * 4, 0.03)
        for change in range(1000)
    ]
    assert usual_noise(earlier) == pytest.approx((0.01, 0.03), rel=0.1)
    assert usual_noise(earlier[:1]) is None
    assert usual_noise([Launches([1.0] * 5, [4] * 5, 0.03)]).launches > 0.01


@given(ratios)
def test_swapping_the_sides_inverts_the_interval(values):
    low, high = interval(values)
    assert interval([1 / v for v in values]) == pytest.approx((1 / high, 1 / low))


@given(ratios, families)
def test_more_gated_rows_never_narrow_the_interval(values, family):
    (low, high), wider = (interval(values, size) for size in (family, family + 1))
    assert wider[0] <= low <= high <= wider[1]


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        (None, "inconclusive"),
        ((0.90, 0.99), "slower"),
        ((0.96, 1.01), "inconclusive"),
        ((0.98, 0.99), "equivalent"),
        ((0.98, 1.04), "equivalent"),
        ((0.98, 2.00), "inconclusive"),
        ((1.01, 1.05), "faster"),
    ],
)
def test_verdicts(bounds, verdict):
    assert sequential.verdict(math.prod(bounds or [1]) ** 0.5, bounds, 0.03) == verdict


@given(st.floats(1.001, 1.1), st.floats(0.01, 0.2), st.floats(0.8, 1.0))
def test_the_launches_advised_settle_the_effect_that_was_seen(step, margin, speedup):
    seen = Launches([speedup / step, speedup, speedup * step])
    launches = sequential.launches_to_settle(seen, 1 / (1 + margin), 1, family=1)
    half = sequential.reach(launches, math.log(step), 1)
    bounds = (speedup * math.exp(-half), speedup * math.exp(half))
    assert sequential.verdict(speedup, bounds, margin) != "inconclusive"


def test_a_large_effect_is_advised_few_launches_however_they_scatter():
    assert sequential.launches_to_settle(Launches([1.59, 1.46, 1.55]), 1 / 1.03, 1, family=1) == 4
    assert sequential.launches_to_settle(Launches([1.03, 0.94, 1.00]), 1 / 1.03, 1, family=1) > 100


def test_noise_is_split_between_rounds_and_launches():
    generator = random.Random(0)
    biases = [generator.gauss(0, 0.02) for _ in range(2000)]
    rounds = [[generator.lognormvariate(bias, 0.05) for _ in range(4)] for bias in biases]
    assert noise(rounds) == pytest.approx((0.05, 0.02), rel=0.1)
    assert noise([[1.0], [1.1]]) == (None, None)


@given(st.integers(0, 10**6))
def test_the_usual_t_test_is_scipys(seed):
    generator = random.Random(seed)
    old, new = ([generator.gauss(mean, 0.05) for _ in range(5)] for mean in (1, 1.08))
    theirs = stats.ttest_ind(new, old, equal_var=False)
    assert t_test(old, new) == (theirs.pvalue < 0.05 and theirs.statistic > 0)


def test_each_side_goes_first_once_in_every_two_in_no_fixed_pattern():
    orders = balanced_orders()
    twos = {(next(orders), next(orders)) for _ in range(100)}
    assert twos == {((0, 1), (1, 0)), ((1, 0), (0, 1))}
