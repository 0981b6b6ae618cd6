"""The statistics of the output checks, and what the judge lets through."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from abreast.checks.distribution import cutoffs
from abreast.checks.judge import Judge
from abreast.checks.matching import match_outputs
from abreast.checks.outcome import Outcome, Violation, failed, shrink
from abreast.checks.rounding import Rounding
from abreast.checks.rules import violations
from abreast.engine.samplers import loop
from abreast.model.tokenizer import Vocabulary
from abreast.results.findings import Answer, Probe
from abreast.stats import fit

TESTS = [fit.shift, fit.shape, fit.tail]


def points_of_draws(generator, temperature, count):
    """From distributions as lumpy as a model's: a few tokens, and often one that dominates."""
    logits = -np.sort(generator.exponential(3, (count, 6)))
    true, drawn = softmax(logits, 1), softmax(logits / temperature, 1)
    tokens = (drawn.cumsum(1) < generator.random((count, 1))).sum(1)
    chance = true[range(count), tokens]
    return fit.points(
        np.column_stack([true.cumsum(1)[range(count), tokens] - chance, chance]), generator
    )


@pytest.mark.parametrize("count", [5, 400])
def test_a_right_sampler_gives_p_values_that_are_no_smaller_than_uniform(count):
    generator = np.random.default_rng(0)
    runs = [points_of_draws(generator, 1, count) for _ in range(1500)]
    for test in TESTS:
        p_values = [test(points) for points in runs]
        assert stats.kstest(p_values, "uniform", alternative="greater").pvalue > 1e-3
    assert stats.kstest([fit.shift(points) for points in runs], "uniform").pvalue > 1e-3


@pytest.mark.parametrize("test", TESTS)
def test_each_test_can_fail(test):
    assert test(points_of_draws(np.random.default_rng(0), 1.5, 8000)) < fit.ALPHA


@settings(max_examples=300)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0, 1, 4, 50]),
    st.sampled_from([1.0, 0.05, 0.6, 0.95]),
    st.sampled_from([0.0, 0.2]),
    st.sampled_from([1e-5, 0.3]),
)
def test_whatever_rounding_does_the_tokens_let_through_lie_between_the_bounds(
    seed, top_k, top_p, min_p, slack
):
    generator = np.random.default_rng(seed)
    true = generator.normal(0, 1.5, 30)
    true -= true.max()
    rounded = torch.tensor(true + generator.choice([-0.499, 0, 0.499], 30) * slack).softmax(0)
    probe = Probe(prompt=(1,), max_tokens=1, temperature=1, top_k=top_k, top_p=top_p, min_p=min_p)
    kept = (loop.filtered(rounded, probe) > 0).numpy()
    sure, maybe = cutoffs(true, probe, slack)
    assert kept[true >= sure].all()
    assert not kept[true < maybe].any()
    either_order = min_p and top_p < 1
    assert slack > 0.1 or either_order or ((true >= maybe).sum() - (true >= sure).sum()) <= 1


class FixedModel:
    is_engine = False

    def precision(self, dtype):
        return "float32"

    """Token 5 leads token 6 by 0.01, and token 7 by 1. After a 9, rounding is far larger."""

    def logits(self, texts, device, dtype):
        for tokens, count, *_ in texts:
            row = np.full(512, -20.0, np.float32)
            row[[5, 6, 7]] = [0, -0.01, -1.0 + (dtype == "bfloat16") * (tokens[0] == 9)]
            yield np.tile(row, (count, 1))


@pytest.fixture
def judge(tiny):
    return Judge(Vocabulary(tiny), FixedModel(), "cpu", "bfloat16", Rounding(0.05, 1e-6, 0.01))


def compared(judge, probes, old, new, exact=False, same_stream=True):
    old, new = ([[Answer(ids)] for ids in side] for side in (old, new))
    return match_outputs(judge, probes, old, new, exact=exact, same_stream=same_stream)


GREEDY = Probe(prompt=(3,), max_tokens=4)


@pytest.mark.parametrize(
    ("tokens", "exact", "words"),
    [
        ([5, 6, 5, 6], False, None),
        ([5, 6, 5, 6], True, "token 1"),
        ([5, 6, 5, 7], False, "token 3"),  # past the first difference, which is harmless
        ([5, 5, 5], False, "ended after 3 of 4"),
        ([5, 5, 5, 512], False, "not a token"),
    ],
)
def test_a_near_tie_passes_and_nothing_else_does(judge, tokens, exact, words):
    outcome = compared(judge, [GREEDY], [[5] * 4], [tokens], exact)
    assert outcome.status == ("failed" if words else "passed")
    assert (words or "right to within rounding") in outcome.detail


def test_a_text_that_magnifies_rounding_gets_its_own_tolerance(judge):
    probes = [GREEDY, GREEDY.but(prompt=(9,))]
    found = violations(judge, probes, [[Answer([7] * 4)]] * 2)
    assert [(violation.request, violation.rule) for violation in found] == [(0, "token")]


def test_a_new_random_stream_passes_only_with_the_right_distribution(judge):
    probes = [Probe(prompt=(3,), max_tokens=50, temperature=1, seed=seed) for seed in range(20)]
    generator = np.random.default_rng(0)
    old, new, cold = (
        generator.choice([5, 6, 7], (20, 50), p=softmax([0, -0.01, last])).tolist()
        for last in (-1, -1, -2.5)
    )
    assert "random stream has changed" in compared(judge, probes, old, new, False, False).detail
    assert compared(judge, probes, old, new, False, False).status == "passed"
    assert compared(judge, probes, old, new, False, True).violation.rule == "seed"
    assert compared(judge, probes, old, cold, False, False).violation.rule == "distribution"


def test_with_no_reference_the_engines_own_log_probabilities_decide(tiny):
    judge = Judge(Vocabulary(tiny), None, "cpu", "float32")
    probe, top = GREEDY.but(max_tokens=1, logprobs=2), [(5, -0.7), (6, -0.7001), (7, -3.0)]
    answers = [[Answer([token], 0, [value], [top])] for token, value in top]
    assert [violation.request for violation in violations(judge, [probe] * 3, answers)] == [2]


def test_shrinking_finds_the_two_requests_and_the_tokens_that_matter():
    def test(probes):
        victim = next((i for i, probe in enumerate(probes) if 40 in probe.prompt), None)
        if victim is not None and any(probe.top_k for probe in probes):
            return failed(Violation("token", "wrong", position=2, request=victim))
        return failed(Violation("another", "rule")) if len(probes) == 3 else Outcome("passed", "")

    probes = [Probe(prompt=tuple(range(n, n + 9)), max_tokens=9) for n in range(0, 99, 9)]
    probes[9] = probes[9].but(top_k=3)
    smallest, _ = shrink(probes, test(probes), test, seconds=60)
    assert [(len(p.prompt), p.max_tokens, p.top_k) for p in smallest] == [(1, 3, 0), (1, 3, 3)]
    assert smallest[0].prompt == (40,)
