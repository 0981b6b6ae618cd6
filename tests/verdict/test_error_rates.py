"""The gate's two promises, on seeded simulations; and the naive rules that break them."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import stdtrit

import simulated_runner as runner
from abreast.stats import sequential
from abreast.verdict.calibration import RERUNS, one_run_each, t_test
from abreast.verdict.stopping import Standing, StoppingRule
from simulated_runner import RUNS

MARGIN = 0.03
ALLOWED = RUNS // 100
NOISES = {
    "drift": (runner.drift, 0),
    "bursts": (runner.bursts, 0),
    "heavy tails": (runner.heavy_tails, 0),
    "autocorrelation": (runner.autocorrelation, 0),
    "launch bias": (runner.white, 0.015),
    "noisy hours": (runner.noisy_hours, 0.003),
}


@pytest.fixture
def generator():
    return np.random.default_rng(3)


def speedups(baseline, candidate):
    return baseline.sum(axis=-1) / candidate.sum(axis=-1)


def follow(rule, ratios):
    """Gives the rule one launch after another, of a second each, for as long as it wants them."""
    done, standings = 0, {"case": Standing([], [], 0)}
    while rule.wanted(standings):
        done += 1
        standings = {
            "case": Standing([rule.estimate(ratios[:done])], [1] * done, done * runner.STEPS)
        }
    return standings


def decide(ratios, margin=MARGIN, family=1):
    rule = StoppingRule(margin, budget_s=len(ratios), family=family)
    return rule.verdict(follow(rule, ratios))


def verdicts(ratios, **terms):
    return Counter(decide(run, **terms) for run in ratios.tolist())


@pytest.mark.parametrize("name", NOISES)
def test_both_promises_hold_where_usual_practice_breaks_them(name, generator):
    noise, bias = NOISES[name]
    cost = noise(generator)
    ratios = speedups(*runner.with_launch_bias(runner.abreast(cost, generator), generator, bias))
    unchanged, slowed = verdicts(ratios), verdicts(ratios / (1 + MARGIN))
    assert unchanged["regression"] <= ALLOWED
    assert slowed["pass"] <= ALLOWED
    # A gate that never decided would keep both promises too. These 20 short launches leave the
    # heaviest tails mostly inconclusive, as they should.
    assert min(unchanged["pass"], slowed["regression"]) > 10 * ALLOWED

    sides = runner.with_launch_bias(runner.back_to_back(cost), generator, bias)
    old, new = (side[:, 0].reshape(RUNS, RERUNS, -1).sum(axis=-1) for side in sides)
    pairs = list(zip(old, new, strict=True))
    assert sum(one_run_each(a, b, MARGIN) for a, b in pairs) > 5 * ALLOWED
    assert sum(not one_run_each(a, b * (1 + MARGIN), MARGIN) for a, b in pairs) > 5 * ALLOWED
    assert sum(not t_test(a, b * (1 + MARGIN)) for a, b in pairs) > 5 * ALLOWED


def fixed_interval_is_below_1(logs):
    count = logs.shape[-1]
    error = logs.std(axis=-1, ddof=1) / count**0.5
    return logs.mean(axis=-1) + stdtrit(count - 1, 0.99) * error < 0


def test_looking_again_and_again_is_paid_for(generator):
    logs = generator.normal(0, 0.02, (RUNS, 20))
    # So small a margin is never ruled out, and every look is taken.
    assert verdicts(np.exp(logs), margin=1e-6)["regression"] <= ALLOWED
    peeking = np.any([fixed_interval_is_below_1(logs[:, :n]) for n in range(3, 21)], axis=0)
    assert peeking.sum() > 3 * ALLOWED


def test_the_error_rate_covers_all_gated_rows_together(generator):
    rows = np.exp(generator.normal(0, 0.02, (RUNS, 6, 8))).tolist()

    def alarms(family):
        return sum(any(decide(row, 1e-6, family) == "regression" for row in run) for run in rows)

    assert alarms(family=6) <= ALLOWED < alarms(family=1)


def test_rounds_of_one_launch_would_not_cover_its_bias(generator):
    sides = runner.abreast(runner.white(generator), generator)
    old, new = runner.with_launch_bias(sides, generator, 0.015)
    assert fixed_interval_is_below_1(np.log(old[:, 0] / new[:, 0])).sum() > 10 * ALLOWED


def test_a_rare_pause_counts_where_medians_would_pass_it(generator, monkeypatch):
    old, new = runner.abreast(runner.white(generator), generator)
    new = runner.with_pauses(new, generator, MARGIN)
    ratios = speedups(old, new)
    assert verdicts(ratios)["pass"] <= ALLOWED
    assert verdicts(np.median(old, axis=-1) / np.median(new, axis=-1))["pass"] > 0.9 * RUNS
    monkeypatch.setattr(sequential, "LEAST_STEPS", 0)
    assert verdicts(ratios)["pass"] > ALLOWED


@pytest.mark.parametrize("change", [-0.1, -0.03, 0, 0.05])
def test_the_budget_advised_settles_most_inconclusive_comparisons(generator, change):
    rule, outcomes = StoppingRule(MARGIN, budget_s=4), []
    for ratios in np.exp(generator.normal(change, 0.03, (200, 300))).tolist():
        if rule.verdict(standings := follow(rule, ratios)) == "inconclusive":
            outcomes.append(decide(ratios[: rule.budget_needed_s(standings)]))
    assert outcomes.count("inconclusive") < len(outcomes) / 4


def test_a_gain_is_proven_where_there_is_one_and_almost_nowhere_else(generator):
    rule = StoppingRule(MARGIN, budget_s=20, require_gain=True)
    noise = np.exp(generator.normal(0, 0.008, (RUNS // 4, 20)))

    def passes(ratios):
        return sum(rule.verdict(follow(rule, run)) == "pass" for run in ratios.tolist())

    assert passes(noise) <= ALLOWED // 4
    assert passes(noise * 1.02) >= 0.99 * len(noise)
