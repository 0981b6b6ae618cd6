"""vLLM's own samplers and n-gram proposers, set up without an engine.

They are those of the model runner that this vLLM would use. If vLLM is installed and one of them
is not where it was, the benchmark fails: only a missing vLLM is a reason to skip it.
"""

import importlib.util
import os
from types import SimpleNamespace

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EMULATED = os.environ.get("TRITON_INTERPRET") == "1"


def runs_v2(benchmark, is_smallest):
    """Returns whether the V2 runner's code is to be timed, and notes that in the figures."""
    if not importlib.util.find_spec("vllm"):
        pytest.skip("vLLM is not installed")
    if EMULATED and not is_smallest:
        pytest.skip("vLLM is emulated, so only its smallest sizes run")
    from vllm.plugins import load_general_plugins
    from vllm.triton_utils import HAS_TRITON

    load_general_plugins()
    # Before 0.32 its sampler took other arguments, and it had no n-gram proposer.
    is_v2 = HAS_TRITON and bool(importlib.util.find_spec("vllm.v1.worker.gpu.spec_decode.ngram"))
    if is_v2 and DEVICE == "cpu":
        import vllm.v1.worker.cpu.shm  # noqa: F401 - it stands in for CUDA's streams and buffers
    benchmark.extra_info |= {"model_runner": "V2" if is_v2 else "V1", "emulated": EMULATED}
    return is_v2


def v1_sampler(params, texts, prompt_len, vocabulary):
    from vllm.v1.sample.logits_processor import LogitsProcessors
    from vllm.v1.sample.metadata import SamplingMetadata
    from vllm.v1.sample.sampler import Sampler

    def column(value):
        return torch.full((len(texts),), value, device=DEVICE)

    metadata = SamplingMetadata(
        temperature=None if params.greedy else column(params.temperature),
        all_greedy=params.greedy,
        all_random=not params.greedy,
        top_p=column(params.top_p) if params.top_p < 1 else None,
        top_k=None,
        generators={i: torch.Generator(DEVICE).manual_seed(i) for i in range(len(texts))},
        max_num_logprobs=None,
        no_penalties=not params.penalized,
        prompt_token_ids=torch.tensor([text[:prompt_len] for text in texts], device=DEVICE),
        frequency_penalties=column(params.frequency_penalty),
        presence_penalties=column(params.presence_penalty),
        repetition_penalties=column(params.repetition_penalty),
        output_token_ids=[text[prompt_len:] for text in texts],
        allowed_token_ids_mask=None,
        bad_words_token_ids={},
        logitsprocs=LogitsProcessors(),
    )
    sampler = Sampler()
    return lambda logits: sampler(logits, metadata).sampled_token_ids.flatten().tolist()


def v2_sampler(params, texts, prompt_len, vocabulary):
    from vllm.sampling_params import SamplingParams
    from vllm.v1.worker.gpu.sample.sampler import Sampler

    states, batch = _decoding(texts, prompt_len, vocabulary)
    config = SimpleNamespace(reasoning_config=None, speculative_config=None)
    sampler = Sampler(config, len(texts), vocabulary, torch.device(DEVICE), states)
    names = ("temperature", "top_p", "repetition_penalty", "frequency_penalty", "presence_penalty")
    settings = {name: getattr(params, name) for name in names}
    for slot in range(len(texts)):
        sampler.add_request(slot, SamplingParams(seed=slot, **settings))
    sampler.apply_staged_writes()
    return lambda logits: sampler(logits, batch).sampled_token_ids.flatten().tolist()


def v1_ngram(tokens, length, shortest, longest, most):
    from vllm.v1.spec_decode.ngram_proposer import NgramProposer

    proposer = NgramProposer(_ngram_config(tokens, shortest, longest, most))
    return lambda new, lengths: proposer.propose(most, new, lengths, tokens)


def v2_ngram(tokens, length, shortest, longest, most):
    """An engine leaves the drafts on the device. Here they are fetched, which waits for them."""
    from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator

    states, batch = _decoding(tokens.tolist(), length, int(tokens.max()) + 1, dense=True)
    config = _ngram_config(tokens, shortest, longest, most)
    proposer = NgramGPUSpeculator(config, torch.device(DEVICE), states)
    ones = torch.ones(len(tokens), dtype=torch.int32, device=DEVICE)
    padding = torch.full((len(tokens),), -1, device=DEVICE)
    arguments = (batch, None, None, None, None, ones, None, padding, None, None, None)

    def step(_, lengths):
        states.total_len.gpu.fill_(int(lengths[0]))
        return proposer.propose(*arguments).tolist()

    return step


def _ngram_config(tokens, shortest, longest, most):
    speculation = SimpleNamespace(
        prompt_lookup_min=shortest, prompt_lookup_max=longest, num_speculative_tokens=most
    )
    return SimpleNamespace(
        speculative_config=speculation,
        model_config=SimpleNamespace(max_model_len=tokens.shape[1] + most),
        scheduler_config=SimpleNamespace(max_num_seqs=len(tokens)),
        parallel_config=SimpleNamespace(tensor_parallel_size=1),
    )


def _decoding(texts, prompt_len, vocabulary, dense=False):
    """The V2 runner's state of these requests, each in the slot of its row, and a step of them."""
    from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers
    from vllm.v1.worker.gpu.states import RequestState

    count, length, device = len(texts), len(texts[0]), torch.device(DEVICE)
    states = RequestState(
        count, length + 256, count, 0, vocabulary, device, use_dense_all_token_ids=dense
    )
    for row in reversed(range(count)):  # it hands out its last slot first
        states.add_request(str(row), prompt_len, texts[row], length, 1)
    states.apply_staged_writes()
    return states, InputBatch.make_dummy(count, count, InputBuffers(count, count, device))
