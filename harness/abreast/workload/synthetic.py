"""Seeded prompts of random token ids."""

import random

from abreast.errors import BadInput, ModelUnfit
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.suite.settings import WorkloadSettings
from abreast.workload.requests import DEFAULT_LENGTH, Request, Workload

MAX_TOKENS = 20_000_000


def synthesize(settings: WorkloadSettings, checkpoint: Checkpoint) -> Workload:
    input_len = settings.input_len or DEFAULT_LENGTH
    output_len = settings.output_len or DEFAULT_LENGTH
    if checkpoint.context and input_len + output_len > checkpoint.context:
        raise ModelUnfit(
            f"a prompt of {input_len:,} tokens and {output_len:,} more of output is over the "
            f"{checkpoint.context:,}-token context of {checkpoint.name}; "
            "lower --input-len or --output-len."
        )
    if (total := settings.num_prompts * (input_len + output_len)) > MAX_TOKENS:
        raise BadInput(
            f"The workload has {total:,} tokens, over the limit of {MAX_TOKENS:,}; "
            "lower --num-prompts or the lengths."
        )
    ids = Tokenizer(checkpoint).ordinary_ids()
    generator = random.Random(settings.seed)
    requests = [
        Request(
            prompt=generator.choices(ids, k=input_len),
            max_tokens=output_len,
            seed=generator.getrandbits(31),
        )
        for _ in range(settings.num_prompts)
    ]
    return Workload.of(requests, dataset="random")
