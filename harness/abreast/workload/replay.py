"""A trace's first requests at their own times, with random ids for the text that it lacks."""

import heapq
import random
from collections.abc import Iterator, Sequence

from abreast.errors import BadInput, ModelUnfit
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.results.records import Request, Workload
from abreast.suite.settings import WorkloadSettings
from abreast.workload.synthetic import check_size
from abreast.workload.traces import Call, Trace

_LONGEST_US = 7 * 86_400_000_000


def replay(
    trace: Trace, settings: WorkloadSettings, checkpoint: Checkpoint, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """Returns the workload and its warnings. Rows that do not fit the model are filtered."""
    fitting = _fitting(trace, settings, checkpoint)
    calls = heapq.nsmallest(settings.num_prompts, fitting, key=lambda call: call.at_us)
    if not calls:
        raise ModelUnfit(
            f"no row of {settings.dataset} can be used ({trace.filtered}); shorten them with "
            "--set workload.input_scale=0.1."
        )
    warnings = [f"{settings.dataset}: {note}" for note in trace.notes]
    if len(calls) < settings.num_prompts:
        shortage = (
            f"{settings.dataset} gives {len(calls):,} of the {settings.num_prompts:,} requests"
        )
        if not allow_fewer:
            raise BadInput(f"{shortage} asked for; pass --num-prompts {len(calls)}.")
        warnings.append(f"{shortage} asked for.")
    if trace.filtered.counts:
        warnings.append(
            f"Filtered {trace.filtered.counts.total():,} of {trace.rows:,} rows of "
            f"{settings.dataset} ({trace.filtered}), so the load is lighter than it was."
        )
    lengths = [call.prompt_tokens + call.output_tokens for call in calls]
    check_size(max(lengths), sum(lengths), "workload.input_scale", checkpoint)
    times = scaled_times([call.at_us for call in calls], settings)

    generator, ids = random.Random(settings.seed), Tokenizer(checkpoint).ordinary_ids()
    requests = [
        Request(
            prompt=_prompt(call, trace.layout.block, ids, settings, generator),
            max_tokens=call.output_tokens,
            seed=generator.getrandbits(31),
            at_us=at_us,
        )
        for call, at_us in zip(calls, times, strict=True)
    ]
    origin = {"dataset": settings.dataset, "rows": trace.rows, "filtered": trace.filtered.counts}
    return Workload.of(requests, shares_prefixes=any(c.blocks for c in calls), **origin), warnings


def scaled_times(times_us: Sequence[int], settings: WorkloadSettings) -> list[int]:
    """Returns sorted times as a trial has them. Raises BadInput if it would take too long."""
    scaled = [round((time - times_us[0]) * settings.time_scale) for time in times_us]
    if scaled[-1] > _LONGEST_US and not settings.request_rate:
        raise BadInput("The replay would take over a week; lower --time-scale or --num-prompts.")
    return scaled


def _fitting(trace: Trace, settings: WorkloadSettings, checkpoint: Checkpoint) -> Iterator[Call]:
    for line, call in trace.calls():
        prompt = max(1, round(call.prompt_tokens * settings.input_scale))
        output = settings.output_len or max(1, round(call.output_tokens * settings.output_scale))
        if checkpoint.context and prompt + output > checkpoint.context:
            trace.filtered.add(f"over the model's {checkpoint.context:,}-token context", line)
        elif settings.max_input_len and prompt > settings.max_input_len:
            trace.filtered.add(
                f"prompt over workload.max_input_len = {settings.max_input_len}", line
            )
        else:
            yield call._replace(prompt_tokens=prompt, output_tokens=output)


def _prompt(
    call: Call,
    block_size: int,
    ids: Sequence[int],
    settings: WorkloadSettings,
    generator: random.Random,
) -> list[int]:
    size, prompt = max(1, round(block_size * settings.input_scale)), []
    for block in call.blocks[: -(-call.prompt_tokens // size)]:
        prompt += random.Random(f"block {settings.seed} {block}").choices(ids, k=size)
    return (prompt + generator.choices(ids, k=call.prompt_tokens - len(prompt)))[
        : call.prompt_tokens
    ]
