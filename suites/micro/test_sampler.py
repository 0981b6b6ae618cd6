"""One step of each sampler, on the same logits: `nox -s micro -- -k sampler`."""

import random

import pytest
import torch
from vllm_code import DEVICE, EMULATED, runs_v2, v1_sampler, v2_sampler

from abreast.engine.samplers import loop, vectorized
from abreast.engine.sequence import SamplingParams, Sequence

PROMPT, OUTPUT = 200, 100  # tokens, for the penalties to count
TOP_P = {"temperature": 0.8, "top_p": 0.95}
PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.3, "presence_penalty": 0.3}
KINDS = {"greedy": {}, "random": {"temperature": 1.0}, "top_p_penalties": TOP_P | PENALTIES}


OURS = {"loop": loop, "vectorized": vectorized}


@pytest.mark.parametrize("sampler", [*OURS, "vllm"])
@pytest.mark.parametrize("batch", [1, 32, 256])
@pytest.mark.parametrize("vocabulary", [32_000, 128_000])
@pytest.mark.parametrize("kind", KINDS)
def test_sampler(benchmark, sampler, batch, vocabulary, kind):
    generator, params = random.Random(0), SamplingParams(**KINDS[kind])
    tokens = [generator.choices(range(vocabulary), k=PROMPT + OUTPUT) for _ in range(batch)]
    rows = [Sequence(i, params, i, frozenset(), PROMPT, own) for i, own in enumerate(tokens)]
    torch.manual_seed(0)
    logits = 3 * torch.randn(batch, vocabulary, device=DEVICE)
    if sampler == "vllm":  # seeded, as ours are, with its inputs made beforehand, as in its engine
        is_v2 = runs_v2(benchmark, is_smallest=(batch, vocabulary) == (1, 32_000))
        sample = (v2_sampler if is_v2 else v1_sampler)(params, tokens, PROMPT, vocabulary)
    else:

        def sample(logits):
            return [draw.token for draw in OURS[sampler].sample(logits, rows)]

    def fresh_logits():  # vLLM's sampler overwrites them
        copy = logits.clone()
        copy[0, 0].item()  # waits for a GPU
        return (copy,), {}

    benchmark.group = f"{kind}, vocabulary {vocabulary:,}, batch {batch:>3}"
    with torch.inference_mode():
        rounds = 2 if EMULATED else max(5, 64 // batch)
        chosen = benchmark.pedantic(sample, setup=fresh_logits, rounds=rounds, warmup_rounds=1)
    assert len(chosen) == batch
    assert not params.greedy or chosen == logits.argmax(1).tolist()
