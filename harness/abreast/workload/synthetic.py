"""Seeded prompts of random token ids."""

import random
from collections.abc import Sequence

from abreast.errors import BadInput, ModelUnfit
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.suite.settings import WorkloadSettings
from abreast.workload.requests import DEFAULT_LENGTH, Request, Workload

MAX_TOKENS = 20_000_000


def synthesize(settings: WorkloadSettings, checkpoint: Checkpoint) -> Workload:
    lengths = [settings.input_len or DEFAULT_LENGTH] * settings.num_prompts
    requests = _requests(lengths, "--input-len", settings, checkpoint, random.Random(settings.seed))
    return Workload.of(requests, dataset="random")


def with_late_prompts(
    workload: Workload, settings: WorkloadSettings, checkpoint: Checkpoint
) -> Workload:
    """They arrive at even marks of the others' output, so every machine meets them alike."""
    generator = random.Random(f"late {settings.seed}")
    lengths = settings.late_prompts
    late = _requests(lengths, "workload.late_prompts", settings, checkpoint, generator)
    for place, request in enumerate(late, 1):
        request.after_tokens = max(1, workload.output_tokens * place // (len(late) + 1))
    return workload.having(workload.requests + late)


def check_size(longest: int, total: int, source: str, checkpoint: Checkpoint) -> None:
    """In tokens of prompt and output, before any are made."""
    if checkpoint.context and longest > checkpoint.context:
        raise ModelUnfit(
            f"a request of {longest:,} tokens with its output is over the "
            f"{checkpoint.context:,}-token context of {checkpoint.name}; "
            f"lower {source} or --output-len."
        )
    if total > MAX_TOKENS:
        raise BadInput(
            f"The workload has {total:,} tokens, over the limit of {MAX_TOKENS:,}; "
            "lower --num-prompts or the lengths."
        )


def _requests(
    lengths: Sequence[int],
    source: str,
    settings: WorkloadSettings,
    checkpoint: Checkpoint,
    generator: random.Random,
) -> list[Request]:
    output_len = settings.output_len or DEFAULT_LENGTH
    total = sum(lengths) + len(lengths) * output_len
    check_size(max(lengths) + output_len, total, source, checkpoint)
    ids = Tokenizer(checkpoint).ordinary_ids()
    return [
        Request(
            prompt=generator.choices(ids, k=length),
            max_tokens=output_len,
            seed=generator.getrandbits(31),
        )
        for length in lengths
    ]
