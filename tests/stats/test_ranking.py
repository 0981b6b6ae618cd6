import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.stats.ranking import pareto_front, pooled_error

FIGURES = st.integers(1, 6)


@given(st.lists(st.tuples(FIGURES, FIGURES), max_size=12))
def test_the_front_is_what_nothing_beats(points):
    unbeaten = {
        p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)
    }
    assert [points[place] for place in pareto_front(points)] == sorted(unbeaten, reverse=True)


@pytest.mark.parametrize(("options", "loads"), [(2, 1), (8, 1), (2, 5)])
def test_equal_configurations_are_seldom_told_apart(options, loads):
    """Each pass has a drift, and the loads of one launch share most of their noise."""
    normal, dropped, missed = np.random.default_rng(0).normal, 0, 0
    for _ in range(1000):
        logs = normal(0, 0.3, 3) + normal(0, 0.05, (options, 3))
        logs = logs + normal(0, 0.01, (loads, options, 3))
        error, speeds = pooled_error(logs.tolist()), np.exp(logs.mean(2)).ravel()
        dropped += speeds.max() / speeds[0] > error.least_lead(len(speeds) - 1)
        low, high = error.interval(speeds[1] / speeds[0])
        missed += not low < 1 < high
    assert dropped < 65
    assert 20 < missed < 70  # of a nominal 50; shared launches make it cautious


def test_a_drift_is_no_noise_and_one_pass_gives_no_error():
    assert math.isclose(pooled_error([[[0, 1, 2], [5, 6, 7]]]).error, 0, abs_tol=1e-9)
    assert pooled_error([[[0], [5]]]) is None
