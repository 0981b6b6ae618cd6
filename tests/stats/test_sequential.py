import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abreast.measure.passes import balanced_orders
from abreast.stats import sequential
from abreast.stats.ratio import noise
from abreast.verdict.calibration import t_test

ratios = st.lists(st.floats(0.5, 2), min_size=3, max_size=30)
families = st.integers(1, 1000)


def test_the_looks_together_spend_no_more_than_the_error_rate():
    shares = [sequential.spent(n) - sequential.spent(n - 1) for n in range(1, 5000)]
    assert shares[:2] == [0, 0]
    assert min(shares[2:]) > 0
    assert 0.999 < sum(shares) <= 1


def test_each_look_is_students_interval_at_its_share():
    values = [1.01, 0.99, 1.02, 1.0]
    logs = [math.log(value) for value in values]
    share = 4 / 13 - 1 / 10
    expected = stats.ttest_1samp(logs, 0).confidence_interval(1 - 2 * 0.01 * share / 3)
    assert sequential.interval(values, family=3) == pytest.approx([math.exp(x) for x in expected])
    assert sequential.interval(values[:2], family=1) is None


@given(ratios, families)
def test_swapping_the_sides_inverts_the_interval(values, family):
    low, high = sequential.interval(values, family)
    assert sequential.interval([1 / v for v in values], family) == pytest.approx(
        (1 / high, 1 / low)
    )


@given(ratios, families)
def test_more_gated_rows_never_narrow_the_interval(values, family):
    (low, high), wider = (sequential.interval(values, size) for size in (family, family + 1))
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
    seen = [speedup / step, speedup, speedup * step]
    launches = sequential.launches_to_settle(seen, 1 / (1 + margin), 1, family=1)
    half = sequential.reach(launches, math.log(step), 1)
    bounds = (speedup * math.exp(-half), speedup * math.exp(half))
    assert sequential.verdict(speedup, bounds, margin) != "inconclusive"


def test_a_large_effect_is_advised_few_launches_however_they_scatter():
    assert sequential.launches_to_settle([1.59, 1.46, 1.55], 1 / 1.03, 1, family=1) == 4
    assert sequential.launches_to_settle([1.03, 0.94, 1.00], 1 / 1.03, 1, family=1) > 100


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
