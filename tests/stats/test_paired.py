import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abreast.stats import paired

counts = st.integers(0, 200)


@given(counts, counts.filter(bool))
def test_mcnemar_is_the_exact_binomial_test(lost, gained):
    assert paired.mcnemar(lost, gained) == pytest.approx(
        stats.binomtest(lost, lost + gained).pvalue
    )


@given(counts)
def test_the_least_loss_is_shown_and_one_less_is_not(gained):
    net = paired.least_loss(gained, 0.02)
    assert paired.mcnemar(gained + net, gained) < 0.02 <= paired.mcnemar(gained + net - 1, gained)


@pytest.mark.parametrize(("down", "up"), [(0.002, 0.002), (0.05, 0.01), (0.2, 0.2)])
def test_the_interval_of_a_change_in_accuracy_holds(down, up):
    draws = np.random.default_rng(0).multinomial(300, [down, up, 1 - down - up], 3000)
    bounds = np.array(
        [paired.change_interval(lost, gained, 300, 0.01) for lost, gained, _ in draws]
    )
    assert np.mean((bounds[:, 0] > up - down) | (bounds[:, 1] < up - down)) < 0.03


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=40))
def test_the_interval_of_a_mean_is_students(values):
    values = [*values, 6]
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.98)
    assert paired.mean_interval(values, 0.01) == pytest.approx(tuple(expected), abs=1e-9)
