"""The gate's two promises, on seeded simulations; and the naive rules that break them."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import stdtrit

import simulated_runner as runner
from abreast.analysis.blocks import next_block
from abreast.analysis.calibration import RERUNS, one_run_each, t_test
from abreast.analysis.stopping import Standing, StoppingRule
from abreast.stats import sequential
from abreast.stats.launches import Launches, Usual, usual_noise
from simulated_runner import RUNS

MARGIN = 0.03
ALLOWED = RUNS // 100
ROUNDS = 10  # on a launch
NOISES = {
    "drift": (runner.drift, runner.with_launch_bias, 0),
    "bursts": (runner.bursts, runner.with_launch_bias, 0),
    "heavy tails": (runner.heavy_tails, runner.with_launch_bias, 0),
    "autocorrelation": (runner.autocorrelation, runner.with_launch_bias, 0),
    "launch bias": (runner.white, runner.with_launch_bias, 0.015),
    "noisy hours": (runner.noisy_hours, runner.with_launch_bias, 0.003),
    "two modes": (runner.white, runner.with_two_modes, 0.04),
    "a noisier candidate": (runner.white, runner.with_own_noise, 5),
}


@pytest.fixture
def generator():
    return np.random.default_rng(3)


def speedups(baseline, candidate):
    return baseline.sum(axis=-1) / candidate.sum(axis=-1)


class Run(NamedTuple):
    """A comparison's launches, and what its rounds have shown after each."""

    ratios: list
    round_noise: list = (None,) * 1000
    longest_lag: list = (math.inf,) * 1000
    usual: Usual | None = None

    def seen(self, done):
        noise = self.round_noise[done - 1]
        return Launches(self.ratios[:done], [ROUNDS] * done, noise, True, self.usual)


def runs_of(baseline, candidate):
    old, new = (s.reshape(*s.shape[:2], ROUNDS, -1).sum(axis=-1) for s in (baseline, candidate))
    variances = np.log(old / new).var(axis=-1, ddof=1)
    noise = np.sqrt(variances.cumsum(axis=-1) / np.arange(1, runner.LAUNCHES + 1))
    lags = np.maximum.accumulate((new - old).max(axis=-1), axis=-1) / candidate.mean()
    return list(map(Run, speedups(old, new).tolist(), noise.tolist(), lags.tolist()))


def remembering(runs, launches=1, rounds=1):
    """Each recalls four launches of the three before it, as so many times too quiet."""
    found = (usual_noise([runs[n - back].seen(4) for back in (1, 2, 3)]) for n in range(len(runs)))
    usual = (Usual(each.launches / launches, each.rounds / rounds) for each in found)
    return [run._replace(usual=each) for run, each in zip(runs, usual, strict=True)]


def slowed(runs):
    return [run._replace(ratios=[ratio / (1 + MARGIN) for ratio in run.ratios]) for run in runs]


def follow(rule, run):
    """Gives the rule one launch after another, of a second each, for as long as it wants them."""
    run = run if isinstance(run, Run) else Run(run)
    done, standings = 0, {"case": Standing([], [], 0)}
    while rule.wanted(standings):
        done += 1
        estimate, lag = rule.estimate(run.seen(done)), run.longest_lag[done - 1]
        standings = {"case": Standing([estimate], [1] * done, done * runner.STEPS, lag)}
    return standings


def decide(run, margin=MARGIN, family=1):
    launches = len(run.ratios if isinstance(run, Run) else run)
    rule = StoppingRule(margin, budget_s=launches, family=family)
    return rule.verdict(follow(rule, run))


def verdicts(runs, **terms):
    return Counter(decide(run, **terms) for run in runs)


def assert_both_promises_hold(runs):
    unchanged, slower = verdicts(runs), verdicts(slowed(runs))
    assert unchanged["regression"] <= ALLOWED
    assert slower["pass"] <= ALLOWED
    # A gate that never decided would keep both promises too. These 20 short launches leave the
    # heaviest tails mostly inconclusive, as they should.
    assert min(unchanged["pass"], slower["regression"]) > 10 * ALLOWED


@pytest.mark.parametrize("name", NOISES)
def test_both_promises_hold_where_usual_practice_breaks_them(name, generator):
    noise, by_launch, size = NOISES[name]
    cost = noise(generator)
    runs = runs_of(*by_launch(runner.abreast(cost, generator), generator, size))
    # The ceiling of a fresh runner lies above the remembered one, and so errs less often.
    assert_both_promises_hold(remembering(runs))

    sides = by_launch(runner.back_to_back(cost), generator, size)
    old, new = (side[:, 0].reshape(RUNS, RERUNS, -1).sum(axis=-1) for side in sides)
    pairs = list(zip(old, new, strict=True))
    assert sum(one_run_each(a, b, MARGIN) for a, b in pairs) > 5 * ALLOWED
    assert sum(not one_run_each(a, b * (1 + MARGIN), MARGIN) for a, b in pairs) > 5 * ALLOWED
    assert sum(not t_test(a, b * (1 + MARGIN)) for a, b in pairs) > 5 * ALLOWED


@pytest.mark.parametrize("rounds", [3, 1], ids=["all of it", "that of launches alone"])
def test_both_promises_hold_when_the_remembered_noise_is_three_times_too_small(generator, rounds):
    sides = runner.abreast(runner.white(generator), generator)
    runs = runs_of(*runner.with_launch_bias(sides, generator, 0.01))
    assert_both_promises_hold(remembering(runs, launches=3, rounds=rounds))


def test_both_promises_hold_for_the_first_candidate_that_is_five_times_as_noisy(generator):
    sides = runner.abreast(runner.white(generator), generator)
    earlier, runs = (runs_of(*runner.with_own_noise(sides, generator, times)) for times in (1, 5))
    usual = (run.usual for run in reversed(remembering(earlier)))
    assert_both_promises_hold([r._replace(usual=u) for r, u in zip(runs, usual, strict=True)])


def test_remembered_noise_that_is_taken_at_its_word_breaks_them(generator, monkeypatch):
    monkeypatch.setattr("abreast.stats.launches.SAFETY", 1)
    sides = runner.abreast(runner.white(generator), generator)
    runs = remembering(runs_of(*runner.with_launch_bias(sides, generator, 0.01)), launches=3)
    assert verdicts(runs)["regression"] > ALLOWED


def test_both_promises_hold_with_blocks_as_the_gate_sizes_them(generator):
    rule, usual = StoppingRule(MARGIN, budget_s=300), Usual(0.005, 0.02)

    def verdict(speedup):
        blocks, rounds, standings = [], 3, {"case": Standing([], [], 0)}
        while rule.wanted(standings):
            blocks.append(generator.normal(generator.normal(0, 0.005), 0.02, rounds))
            counts, squares = list(map(len, blocks)), sum(b.var() * len(b) for b in blocks)
            noise = math.sqrt(squares / (sum(counts) - len(counts)))
            ratios = [speedup * math.exp(block.mean()) for block in blocks]
            estimate = rule.estimate(Launches(ratios, counts, noise, True, usual))
            standings = {"case": Standing([estimate], counts, 100 * sum(counts))}
            if rule.wanted(standings):
                size = next_block(rule, standings, "case", launch_s=20)
                rounds = max(1, min(size.rounds, int(size.seconds)))
        return rule.verdict(standings)

    runs = RUNS // 4
    unchanged, slower = (Counter(verdict(s) for _ in range(runs)) for s in (1, 1 / (1 + MARGIN)))
    assert max(unchanged["regression"], slower["pass"]) <= runs // 100
    assert min(unchanged["pass"], slower["regression"]) > 0.95 * runs


def fixed_interval_is_below_1(logs):
    count = logs.shape[-1]
    error = logs.std(axis=-1, ddof=1) / count**0.5
    return logs.mean(axis=-1) + stdtrit(count - 1, 0.99) * error < 0


def test_looking_again_and_again_is_paid_for(generator):
    logs = generator.normal(0, 0.02, (RUNS, 20))
    # So small a margin is never ruled out, and every look is taken.
    assert verdicts(np.exp(logs).tolist(), margin=1e-6)["regression"] <= ALLOWED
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
    runs = runs_of(old, new)
    runs = [run._replace(usual=Usual(0.002, 0.02)) for run in runs]  # from before the pauses
    assert verdicts(runs)["pass"] <= ALLOWED
    medians = np.median(old, axis=-1) / np.median(new, axis=-1)
    assert verdicts(medians.tolist())["pass"] > 0.9 * RUNS
    monkeypatch.setattr(sequential, "LEAST_CALM_STEPS", 0)
    assert verdicts(runs)["pass"] > ALLOWED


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


def test_a_slow_row_among_many_passes_no_more_often_than_it_would_alone(generator):
    """The others are known to be unchanged, which is the worst case."""
    rows = np.exp(generator.normal(0, 0.02, (RUNS, 12))) / 1.1
    assert verdicts(rows.tolist(), margin=0.1, family=30)["pass"] <= ALLOWED
    assert verdicts((rows * 1.1).tolist(), margin=0.1, family=30)["pass"] > 0.95 * RUNS
