"""A decode step of each n-gram proposer: every request gains a token, and gets a draft."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from abreast.engine.proposers.ngram import NgramProposer, lookup


def ours(tokens, length, shortest, longest, most):
    proposer, rows, drafters = NgramProposer(shortest, longest, most), tokens.tolist(), []

    def step(new, _):
        if not drafters:
            drafters.extend(proposer.open(row[:length]) for row in rows)
        drafts = []
        for drafter, own in zip(drafters, new, strict=True):
            drafter.extend(own)
            drafts.append(drafter.lookup(most))
        return drafts

    return step


def vllms(tokens, length, shortest, longest, most):
    module = pytest.importorskip("vllm.v1.spec_decode.ngram_proposer")
    speculation = SimpleNamespace(
        prompt_lookup_min=shortest, prompt_lookup_max=longest, num_speculative_tokens=most
    )
    config = SimpleNamespace(
        speculative_config=speculation,
        model_config=SimpleNamespace(max_model_len=tokens.shape[1] + most),
        scheduler_config=SimpleNamespace(max_num_seqs=len(tokens)),
        parallel_config=SimpleNamespace(tensor_parallel_size=1),
    )
    proposer = module.NgramProposer(config)
    return lambda new, lengths: proposer.propose(most, new, lengths, tokens)


PROPOSERS = {"ours": ours, "vllm": vllms}


@pytest.mark.parametrize("proposer", PROPOSERS)
def test_ngram(benchmark, pytestconfig, proposer, num_token, max_ngram):
    option = pytestconfig.option
    requests, steps = option.num_req, option.num_iteration
    sizes = (option.min_ngram, max_ngram, option.num_spec_token)
    shape = (requests, num_token + steps + 1)
    tokens = np.random.default_rng(0).integers(option.vocab_size, size=shape, dtype=np.int32)
    step = PROPOSERS[proposer](tokens, num_token, *sizes)
    length = num_token

    def next_tokens():
        nonlocal length
        length += 1
        new = tokens[:, length - 1 : length].tolist()
        return (new, np.full(requests, length, np.int32)), {}

    arguments, _ = next_tokens()
    began = time.perf_counter()
    step(*arguments)  # ours builds its index here; vLLM's first call in a process compiles
    first = benchmark.extra_info["first_call_s"] = time.perf_counter() - began

    benchmark.group = f"n-gram, {num_token:,} tokens, at most {max_ngram:>2}"
    drafts = benchmark.pedantic(step, setup=next_tokens, rounds=steps)
    for row, draft in list(zip(tokens, drafts, strict=True))[:4]:
        assert draft == lookup(row[:length].tolist(), *sizes)
    if benchmark.stats:
        times = (benchmark.stats["mean"], benchmark.stats["max"], first)
        row = [requests, num_token, *sizes[:2], *(seconds * 1e6 for seconds in times)]
        pytestconfig.ngram_rows.setdefault(proposer, []).append(row)
