"""A decode step of each n-gram proposer: every request gains a token, and gets a draft."""

import time

import numpy as np
import pytest
from vllm_code import runs_v2, v1_ngram, v2_ngram

from abreast.engine.proposers.ngram import NgramProposer, lookup
from abreast.worker.vllm.scheduling import ngram_draft_length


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


@pytest.mark.parametrize("proposer", ["ours", "vllm"])
def test_ngram(benchmark, pytestconfig, proposer, num_token, max_ngram):
    option = pytestconfig.option
    requests, steps = option.num_req, option.num_iteration
    sizes = (option.min_ngram, max_ngram, option.num_spec_token)
    shape = (requests, num_token + steps + 1)
    tokens = np.random.default_rng(0).integers(option.vocab_size, size=shape, dtype=np.int32)
    is_v2 = proposer == "vllm" and runs_v2(benchmark, requests * steps * num_token <= 10**5)
    make = ours if proposer == "ours" else v2_ngram if is_v2 else v1_ngram
    step = make(tokens, num_token, *sizes)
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
        text = row[:length].tolist()
        if is_v2:  # it takes the last match, and not the first, and pads
            found = text[length - ngram_draft_length(text, *sizes[:2]) :]
            assert draft == (found + [-1] * sizes[2])[: sizes[2]]
        else:
            assert draft == lookup(text, *sizes)
    if benchmark.stats:
        times = (benchmark.stats["mean"], benchmark.stats["max"], first)
        row = [requests, num_token, *sizes[:2], *(seconds * 1e6 for seconds in times)]
        pytestconfig.ngram_rows.setdefault(proposer, []).append(row)
