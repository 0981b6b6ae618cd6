"""The samplers on made-up logits, and when a sequence stops."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abreast.engine.samplers import loop, race, vectorized
from abreast.engine.sequence import Draw, SamplingParams, Sequence
from abreast.engine.stopping import Stopper
from engines import DEVICES

BOTH = pytest.mark.parametrize("sampler", [loop, vectorized], ids=["loop", "vectorized"])


def row(seed=0, prompt=(0,), output=(), stop_ids=(), **params):
    tokens = [*prompt, *output]
    stops = frozenset(stop_ids)
    return Sequence(0, SamplingParams(**params), seed, stops, len(prompt), tokens, held_back=stops)


IDS = st.lists(st.integers(0, 6), max_size=8)
ROWS = st.builds(
    row,
    seed=st.integers(-5, 2**70),
    output=IDS,
    stop_ids=st.sets(st.integers(0, 3)),
    min_tokens=st.integers(0, 5),
    temperature=st.sampled_from([0, 1e-30, 1e-4, 0.5, 1.0, 50.0]),
    top_k=st.sampled_from([0, 1, 3, 10**6]),
    top_p=st.sampled_from([1.0, 1e-9, 0.45, 0.93]),
    min_p=st.sampled_from([0.0, 0.2, 1.0]),
    presence_penalty=st.sampled_from([0.0, 1.5, -1.0]),
    frequency_penalty=st.sampled_from([0.0, 0.7]),
    repetition_penalty=st.sampled_from([1.0, 0.5, 2.0]),
    logprobs=st.sampled_from([None, 0, 2, 20]),
)


@pytest.mark.parametrize("device", DEVICES)
@given(st.lists(ROWS, min_size=1, max_size=9), st.sampled_from([7, 256, 1000]), st.booleans())
def test_the_samplers_agree(device, rows, vocabulary, ties):
    generator = torch.Generator().manual_seed(len(rows))
    logits = (3 * torch.randn(len(rows), vocabulary, generator=generator)).to(device)
    logits = logits.round().bfloat16() if ties else logits
    before = logits.clone()
    for ours, theirs in zip(
        vectorized.sample(logits, rows), loop.sample(logits, rows), strict=True
    ):
        assert ours.token == theirs.token
        assert ours.logprob == pytest.approx(theirs.logprob, abs=1e-5)
        assert [p for _, p in ours.top] == pytest.approx([p for _, p in theirs.top], abs=1e-5)
    assert logits.equal(before)


@BOTH
@pytest.mark.parametrize(
    ("params", "weights"),
    [
        ({}, [40, 30, 20, 10]),
        ({"temperature": 0.5}, [16, 9, 4, 1]),
        ({"top_k": 2}, [4, 3, 0, 0]),
        ({"top_p": 0.75}, [4, 3, 2, 0]),  # the token that crosses the threshold stays
        ({"top_p": 0.75, "top_k": 3}, [4, 3, 0, 0]),  # 7/9 of what top-k left
        ({"min_p": 0.6}, [4, 3, 0, 0]),
    ],
)
def test_tokens_follow_the_distribution_that_the_settings_define(sampler, params, weights):
    ids, draws = [3, 255, 256, 599], 1500  # in different heats, and the same
    logits = torch.full((draws, 600), -torch.inf)
    logits[:, ids] = torch.tensor([0.4, 0.3, 0.2, 0.1]).log()
    rows = [row(seed, **{"temperature": 1.0} | params) for seed in range(draws)]
    counts = Counter(draw.token for draw in sampler.sample(logits, rows))
    kept = {token: weight for token, weight in zip(ids, weights, strict=True) if weight}
    assert counts.keys() == kept.keys()
    expected = [draws * weight / sum(weights) for weight in kept.values()]
    assert stats.chisquare([counts[token] for token in kept], expected).pvalue > 1e-3


@BOTH
@pytest.mark.parametrize(
    ("logits", "params", "token"),
    [
        ([3.0, 0.0, 2.0], {"repetition_penalty": 2.0}, 2),
        ([-2.0, -9.0, -3.0], {"repetition_penalty": 2.0}, 2),
        ([3.0, 0.0, 2.0], {"presence_penalty": 2.0, "frequency_penalty": 2.0}, 0),
        ([0.0, 3.0, 2.0], {"presence_penalty": 0.6}, 1),
        ([0.0, 3.0, 2.0], {"frequency_penalty": 0.6}, 2),
        ([0.0, 6.0, 2.2], {"repetition_penalty": 2.0, "presence_penalty": 1.0}, 2),  # not (6-1)/2
        ([0.0, 3.0, 2.0], {"stop_ids": [1], "min_tokens": 3}, 2),
        ([0.0, 3.0, 2.0], {"stop_ids": [1], "min_tokens": 2}, 1),
        ([0.0, 3.0, 2.0], {"allowed_token_ids": [0, 2]}, 2),
        ([0.0, 3.0, 2.0], {"logit_bias": [(1, 0.9)], "repetition_penalty": 2.0}, 2),  # (3+0.9)/2
    ],
)
def test_penalties_after_the_prompt_0_and_the_output_1_1(sampler, logits, params, token):
    logits = torch.tensor([logits])
    [draw] = sampler.sample(logits, [row(output=[1, 1], logprobs=0, **params)])
    assert draw == Draw(token, pytest.approx(logits.log_softmax(1)[0, token].item()))


def test_neighbouring_streams_are_unrelated():
    streams = [
        (seed, index, place) for seed in range(6) for index in range(6) for place in range(6)
    ]
    times = race.exponentials(streams, 2000)
    assert len(np.unique(times)) == times.size
    assert stats.kstest(times.ravel(), "expon").pvalue > 1e-3
    assert np.abs(np.corrcoef(times) - np.eye(len(streams))).max() < 6 / 2000**0.5


@pytest.mark.parametrize(
    ("params", "text", "tokens", "reason"),
    [
        ({"stop": ("tea", "a t")}, "a café, ", 12, "stop"),  # the first to be completed
        ({"stop": ("é",)}, "a caf", 7, "stop"),  # two tokens
        ({"stop": ("a",), "min_tokens": 1}, "a c", 4, "stop"),
        ({"stop": ("café!",), "max_tokens": 8}, "a café,", 8, "length"),
        ({"stop": ("caf",), "max_tokens": 5}, "a ", 5, "stop"),
    ],
)
def test_stop_strings(tiny, params, text, tokens, reason):
    stopper, seq = Stopper(tiny.folder), row(**{"max_tokens": 99} | params)
    for token in stopper.tokenizer.encode("a café, a tea").ids:
        if not seq.finish_reason:
            stopper.append(seq, Draw(token))
    assert (stopper.text(seq), seq.output_len, seq.finish_reason) == (text, tokens, reason)
