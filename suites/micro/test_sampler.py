"""One step of each sampler, on the same logits: `nox -s micro -- -k sampler`."""

import random

import pytest
import torch

from abreast.engine.samplers import loop, vectorized
from abreast.engine.sequence import SamplingParams, Sequence

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT, OUTPUT = 200, 100  # tokens, for the penalties to count
TOP_P = {"temperature": 0.8, "top_p": 0.95}
PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.3, "presence_penalty": 0.3}
KINDS = {"greedy": {}, "random": {"temperature": 1.0}, "top_p_penalties": TOP_P | PENALTIES}


def ours(module):
    return lambda rows, vocabulary: lambda logits: [d.token for d in module.sample(logits, rows)]


def vllms(rows, vocabulary):
    """Seeded, as ours are. Its inputs are made beforehand, as its engine keeps them."""
    pytest.importorskip("vllm")
    from vllm.v1.sample.logits_processor import LogitsProcessors
    from vllm.v1.sample.metadata import SamplingMetadata
    from vllm.v1.sample.sampler import Sampler

    params = rows[0].params

    def column(value):
        return torch.full((len(rows),), value, device=DEVICE)

    metadata = SamplingMetadata(
        temperature=None if params.greedy else column(params.temperature),
        all_greedy=params.greedy,
        all_random=not params.greedy,
        top_p=column(params.top_p) if params.top_p < 1 else None,
        top_k=None,
        generators={i: torch.Generator(DEVICE).manual_seed(i) for i in range(len(rows))},
        max_num_logprobs=None,
        no_penalties=not params.penalized,
        prompt_token_ids=torch.tensor([seq.tokens[:PROMPT] for seq in rows], device=DEVICE),
        frequency_penalties=column(params.frequency_penalty),
        presence_penalties=column(params.presence_penalty),
        repetition_penalties=column(params.repetition_penalty),
        output_token_ids=[seq.output for seq in rows],
        allowed_token_ids_mask=None,
        bad_words_token_ids={},
        logitsprocs=LogitsProcessors(),
    )
    sampler = Sampler()
    return lambda logits: sampler(logits, metadata).sampled_token_ids.flatten().tolist()


SAMPLERS = {"loop": ours(loop), "vectorized": ours(vectorized), "vllm": vllms}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("batch", [1, 32, 256])
@pytest.mark.parametrize("vocabulary", [32_000, 128_000])
@pytest.mark.parametrize("kind", KINDS)
def test_sampler(benchmark, sampler, batch, vocabulary, kind):
    generator, params = random.Random(0), SamplingParams(**KINDS[kind])
    tokens = [generator.choices(range(vocabulary), k=PROMPT + OUTPUT) for _ in range(batch)]
    rows = [Sequence(i, params, i, frozenset(), PROMPT, own) for i, own in enumerate(tokens)]
    torch.manual_seed(0)
    logits = 3 * torch.randn(batch, vocabulary, device=DEVICE)
    sample = SAMPLERS[sampler](rows, vocabulary)

    def fresh_logits():  # vLLM's sampler overwrites them
        copy = logits.clone()
        copy[0, 0].item()  # waits for a GPU
        return (copy,), {}

    benchmark.group = f"{kind}, vocabulary {vocabulary:,}, batch {batch:>3}"
    with torch.inference_mode():
        rounds = max(5, 64 // batch)
        chosen = benchmark.pedantic(sample, setup=fresh_logits, rounds=rounds, warmup_rounds=1)
    assert len(chosen) == batch
    assert not params.greedy or chosen == logits.argmax(1).tolist()
