"""Driving the built-in engine in the test's own process."""

import random

import torch

from abreast.engine.config import read_config
from abreast.engine.core import Engine
from abreast.engine.sequence import Draw, SamplingParams

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def make_engine(folder, **options):
    return Engine(folder, read_config({"kv_cache_memory_bytes": 2**25} | options))


def random_ids(count, seed, vocabulary=512):
    return random.Random(seed).choices(range(2, vocabulary), k=count)


def generate(engine, requests, after_step=lambda step: None):
    """For each request, its finished sequences in order."""
    for index, (prompt, params) in enumerate(requests):
        engine.add_request(index, prompt, params)
    finished = []
    for _ in range(100_000):
        if not engine.has_work():
            break
        step = engine.step()
        finished += step.finished
        after_step(step)
    assert not engine.has_work()
    assert len(engine.pool.free) == engine.pool.size
    finished.sort(key=lambda seq: seq.index)
    return [[seq for seq in finished if seq.request_id == i] for i in range(len(requests))]


def logits_of(engine, tokens, prefilled):
    """After the first `prefilled` tokens, and after each later one, fed as a decode step."""
    seen = []

    def force(logits, rows):
        seen.append(logits[0].float().cpu())
        return [Draw([*tokens, 2][len(rows[0].tokens)])]

    engine.sample = force
    params = SamplingParams(len(tokens) - prefilled + 1, ignore_eos=True)
    generate(engine, [(tokens[:prefilled], params)])
    del engine.sample
    return torch.stack(seen)
