import itertools
import math
import random

import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from abreast.results.metrics import METRICS, trial_metrics
from abreast.results.records import Output, first_difference
from abreast.stats.ratio import ratio_interval, spread, typical, verdict


def at_ms(*times):
    return Output(token_ids=[9] * len(times), times_us=[time * 1000 for time in times])


def test_metrics_of_a_trial_worked_out_on_paper():
    metrics = trial_metrics([at_ms(100, 110, 150), at_ms(200, 230), at_ms(600)], 14, 2.0)
    others = ("sampler", "call", "goodput", "generation", "memory", "startup", "kv_", "accepted")
    others += ("conversation", "cache")
    assert metrics.keys() == {n for n in METRICS if not any(word in n for word in others)}
    expected = {
        "request_throughput": 1.5,
        "output_throughput": 3,
        "total_token_throughput": 10,
        "mean_ttft_ms": 300,
        "median_ttft_ms": 200,
        "p99_ttft_ms": 592,
        "mean_tpot_ms": 27.5,
        "mean_itl_ms": 80 / 3,
        "median_itl_ms": 30,
        "median_e2el_ms": 230,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_tokens_of_one_step_count_in_tpot_but_leave_no_gap():
    metrics = trial_metrics([at_ms(10, 40, 40, 40)], 1, 1.0)
    assert (metrics["mean_tpot_ms"], metrics["mean_itl_ms"]) == (10, 30)


def test_one_token_has_no_tpot():
    assert not any("tpot" in name or "itl" in name for name in trial_metrics([at_ms(5)], 1, 1.0))


@given(st.lists(st.integers(1, 999), min_size=2))
def test_end_to_end_is_the_first_token_plus_the_rest(gaps):
    metrics = trial_metrics([at_ms(*itertools.accumulate(gaps))], 1, 1.0)
    rest = metrics["mean_tpot_ms"] * (len(gaps) - 1)
    assert metrics["mean_e2el_ms"] == pytest.approx(metrics["mean_ttft_ms"] + rest)


ratios = st.lists(st.floats(0.1, 10), min_size=2, max_size=9)


@given(ratios)
def test_swapping_the_sides_inverts_the_interval(values):
    low, high = ratio_interval(values)
    assert ratio_interval([1 / value for value in values]) == pytest.approx((1 / high, 1 / low))
    assert low * (1 - 1e-9) <= typical(values) <= high * (1 + 1e-9)


@given(ratios, st.floats(0.01, 100))
def test_spread_has_no_unit(values, scale):
    assert spread([value * scale for value in values]) == pytest.approx(spread(values), abs=1e-9)


def test_the_interval_is_scipys():
    values = [1.1, 1.4, 0.9, 1.2]
    expected = scipy.stats.ttest_1samp([math.log(v) for v in values], 0).confidence_interval()
    assert ratio_interval(values) == pytest.approx(tuple(map(math.exp, expected)))


def test_three_rounds_cover_the_truth_95_times_in_100():
    noise = random.Random(0)
    runs = ([2 * noise.lognormvariate(0, 0.1) for _ in range(3)] for _ in range(4000))
    covered = sum(low < 2 < high for low, high in map(ratio_interval, runs))
    assert 0.94 < covered / 4000 < 0.96


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        (None, "inconclusive"),
        ((0.9, 1.2), "inconclusive"),
        ((0.98, 1.02), "equivalent"),
        ((1.01, 1.2), "faster"),
        ((0.8, 0.99), "slower"),
    ],
)
def test_verdicts(interval, expected):
    assert verdict(interval, 0.03) == expected


@given(st.lists(st.integers(0, 2)), st.lists(st.integers(0, 2)))
def test_the_first_difference_is_first_and_a_difference(ours, theirs):
    index = first_difference(ours, theirs)
    assert (index is None) == (ours == theirs)
    if index is not None:
        assert ours[:index] == theirs[:index]
        assert ours[: index + 1] != theirs[: index + 1]
