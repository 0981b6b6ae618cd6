"""Seeded prompts of random token ids: whole ones, shared prefixes and later turns."""

import random
from collections.abc import Sequence

from abreast.errors import BadInput, ModelUnfit
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.results.workload import Request, Workload
from abreast.suite.settings import WorkloadSettings

DEFAULT_LENGTH = 128
MAX_TOKENS = 20_000_000


def synthesize(settings: WorkloadSettings, checkpoint: Checkpoint) -> Workload:
    """Returns a workload of random prompts of one length."""
    lengths = [settings.input_len or DEFAULT_LENGTH] * settings.num_prompts
    requests = _requests(lengths, "--input-len", settings, checkpoint, random.Random(settings.seed))
    return Workload.of(requests, dataset="random")


def with_late_prompts(
    workload: Workload, settings: WorkloadSettings, checkpoint: Checkpoint
) -> Workload:
    """Adds prompts that arrive at even marks of the output, alike on any machine."""
    generator = random.Random(f"late {settings.seed}")
    lengths = settings.late_prompts
    late = _requests(lengths, "workload.late_prompts", settings, checkpoint, generator)
    for place, request in enumerate(late, 1):
        request.after_tokens = max(1, workload.output_tokens * place // (len(late) + 1))
    return workload.having(workload.requests + late)


def check_size(longest: int, total: int, source: str, checkpoint: Checkpoint) -> None:
    """Raises BadInput if requests of so many tokens would not fit, before any are made."""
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


def with_sharing(
    workload: Workload, settings: WorkloadSettings, checkpoint: Checkpoint
) -> Workload:
    """Adds prefixes and turns. Replies are stand-ins, so all targets get the same ids."""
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
            terms = {"max_tokens": first.max_tokens, "seed": seed, "follows": follows}
            requests.append(Request.model_validate(terms | {"prompt": prompt, "row": first.row}))
    return workload.having(requests)
