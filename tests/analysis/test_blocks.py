"""The length of a comparison's next block, on plain numbers."""

from abreast.analysis.blocks import next_block
from abreast.analysis.stopping import Standing, StoppingRule
from abreast.stats.launches import Launches, Usual
from abreast.stats.sequential import LEAST_CALM_STEPS

RULE = StoppingRule(margin=0.03, budget_s=300)


def after_one(ratio, round_noise=0.02, usual=None, steps_a_round=100, launch_s=20, **more):
    """A first block of four rounds, of a second each."""
    estimate = RULE.estimate(Launches([ratio], [4], round_noise, True, usual))
    standing = Standing([estimate], [4], 4 * steps_a_round, longest_lag=0)
    return next_block(RULE, {"a": standing}, "a", launch_s, **more)


def test_nothing_is_planned_before_the_rounds_have_been_measured():
    assert after_one(1, round_noise=None) is None


def test_a_plain_slowdown_gets_the_fewest_rounds_and_a_close_call_more():
    assert after_one(0.7).rounds == 2 < after_one(1).rounds


def test_noisy_rounds_and_dear_launches_each_lengthen_the_block():
    assert after_one(1, round_noise=0.01).rounds < after_one(1, round_noise=0.04).rounds
    assert after_one(1, launch_s=0.5).rounds < after_one(1, launch_s=60).rounds


def test_on_a_quiet_runner_one_more_block_takes_all_the_steps_that_a_pass_needs():
    size = after_one(1, 0.005, Usual(0.001, 0.005), steps_a_round=10)
    assert (4 + size.rounds) * 10 == LEAST_CALM_STEPS


def test_a_likely_pass_gathers_its_steps_even_with_no_verdict_in_sight():
    size = after_one(0.99, 0.01, Usual(0.02, 0.01), steps_a_round=10)
    assert 4 * size.rounds * 10 >= LEAST_CALM_STEPS - 40


def test_a_block_leaves_time_for_further_launches_within_a_time_limit():
    assert after_one(1, wall_s=40).seconds <= 10
