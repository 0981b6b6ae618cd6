import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from abreast.stats.logprobs import error, kl_divergences, listed


def sides(seed, noise, positions):
    """Zipf's law, as a model's tokens follow it, and a copy with noisy logits."""
    generator = np.random.default_rng(seed)
    logits = np.tile(-1.3 * np.log(np.arange(1, 2001)), (positions, 1))
    true = log_softmax(logits, axis=1)
    other = log_softmax(logits + generator.normal(0, noise, logits.shape), axis=1)
    return true, other, [generator.choice(2000, p=np.exp(row)) for row in true]


def lists(rows, tokens, count):
    tops = [[(int(t), row[t]) for t in np.argsort(-row)[:count]] for row in rows]
    return listed(tokens, [row[t] for row, t in zip(rows, tokens, strict=True)], tops)


@pytest.mark.parametrize("noise", [0.03, 0.7, 2])
def test_the_estimate_from_the_likeliest_tokens_is_near_the_whole_sum(noise):
    true, other, tokens = sides(0, noise, 400)
    [estimate] = kl_divergences([lists(true, tokens, 256)], [lists(other, tokens, 256)], 256)
    assert estimate == pytest.approx((np.exp(true) * (true - other)).sum(1).mean(), rel=0.06)


@given(st.integers(0, 99), st.floats(0.01, 5), st.integers(1, 50))
def test_a_side_is_at_no_distance_from_itself_and_at_some_from_another(seed, noise, count):
    true, other, tokens = sides(seed, noise, 3)
    ours, theirs = (lists(rows, tokens, count) for rows in (true, other))
    assert kl_divergences([ours], [ours], count) == [pytest.approx(0, abs=1e-12)]
    assert 0 <= kl_divergences([ours], [theirs], count)[0] < math.inf
    assert error(ours[0], ours[0]) == 0 <= error(ours[0], theirs[0])


def test_a_likely_token_that_is_missing_or_not_a_number_is_an_error():
    true = {1: -0.1, 2: -3.0}
    assert error(true, {2: -3.0, 3: -4.0}) == pytest.approx(3.9 / 2)
    assert error(true, listed([1], [math.nan], [[(2, -3.0)]])[0]) > 10
