"""Requests that begin alike: shared prefixes, and conversations of several turns."""

import random

from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.suite.settings import WorkloadSettings
from abreast.workload.requests import Request, Workload
from abreast.workload.synthetic import check_size


def with_sharing(
    workload: Workload, settings: WorkloadSettings, checkpoint: Checkpoint
) -> Workload:
    """A stand-in takes the place of each reply, so that all targets get the same ids."""
    turns, prefix_len = settings.turns, settings.prefix_len
    lengths = [len(request.prompt) + request.max_tokens for request in workload.requests]
    total = sum(turns * prefix_len + length * turns * (turns + 1) // 2 for length in lengths)
    longest = prefix_len + turns * max(lengths)
    check_size(longest, total, "workload.turns, workload.prefix_len", checkpoint)

    generator, ids = random.Random(f"sharing {settings.seed}"), Tokenizer(checkpoint).ordinary_ids()
    count = min(settings.prefixes, len(lengths))
    prefixes = [generator.choices(ids, k=prefix_len) for _ in range(count)]
    requests: list[Request] = []
    for index, first in enumerate(workload.requests):
        prompt = [*prefixes[index % count], *first.prompt]
        requests.append(Request.model_validate(first.model_dump() | {"prompt": prompt}))
        for _ in range(turns - 1):
            prompt = prompt + generator.choices(ids, k=lengths[index])
            seed, follows = generator.getrandbits(31), len(requests) - 1
            requests.append(
                Request(prompt=prompt, max_tokens=first.max_tokens, seed=seed, follows=follows)
            )
    return workload.having(requests)
