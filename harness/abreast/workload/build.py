"""From a case's settings to its workload: the prompts, and when each request is due."""

import itertools
import random
from pathlib import Path

from abreast.errors import BadInput
from abreast.model.checkpoint import Checkpoint
from abreast.results.workload import Request, Workload
from abreast.suite.settings import WorkloadSettings
from abreast.workload.agents import AgentTraces
from abreast.workload.dataset import open_dataset
from abreast.workload.images import random_requests
from abreast.workload.loras import with_adapters
from abreast.workload.prefixes import note_reuse
from abreast.workload.replay import replay, replay_agents
from abreast.workload.sample import sample
from abreast.workload.synthetic import synthesize, with_late_prompts, with_sharing
from abreast.workload.traces import Trace

_OTHER_PROMPTS = 16
_OF_TOKENS = ("prefix_len", "turns", "input_scale")  # which work on a prompt's ids


def build_workload(
    settings: WorkloadSettings, dataset: Path | None, checkpoint: Checkpoint, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """Returns the workload and its warnings. With no dataset, prompts are synthetic."""
    warnings: list[str] = []
    if dataset is None:
        workload = (random_requests if settings.images else synthesize)(settings, checkpoint)
    elif isinstance(opened := open_dataset(dataset, settings), AgentTraces):
        workload, warnings = replay_agents(opened, settings, checkpoint, allow_fewer=allow_fewer)
    elif isinstance(opened, Trace):
        workload, warnings = replay(opened, settings, checkpoint, allow_fewer=allow_fewer)
    else:
        workload, warnings = sample(dataset, settings, checkpoint, allow_fewer=allow_fewer)
    count = workload.conversations
    if isinstance(wanted := settings.conversations, int) and count < wanted:
        warnings.append(
            f"{settings.dataset} has {count:,} of the {wanted:,} conversations asked for."
        )
    if dataset and settings.input_len:
        warnings.append(
            f"--input-len applies to --dataset random only; the prompts of {settings.dataset} "
            "keep their own lengths."
        )
    workload = _shaped(workload, settings, checkpoint)
    if workload.shares_prefixes and (workload.has_conversations or dataset):
        note_reuse(workload.requests)
    if settings.history != "none":
        workload.history = _history(workload, settings, dataset, checkpoint)
    total = len(workload.requests)
    # What is left of two prompts may well be alike.
    if (settings.input_scale < 1 and dataset) or workload.shares_prefixes:
        return workload, warnings
    if repeated := total - len({(r.prompt.tobytes(), r.image_chat) for r in workload.requests}):
        warnings.append(
            f"{repeated:,} of the {total:,} prompts from {settings.dataset} repeat another one, "
            "which favours an engine with prefix caching on."
        )
    return workload, warnings


def _shaped(workload: Workload, settings: WorkloadSettings, checkpoint: Checkpoint) -> Workload:
    for key in _OF_TOKENS if "image_chat" in workload.extras else ():
        if getattr(settings, key) != getattr(WorkloadSettings(), key):
            raise BadInput(f"workload.{key} does not go with images; leave it out.")
    if settings.turns > 1 and workload.has_conversations:
        raise BadInput(f"{settings.dataset} has turns of its own; leave out workload.turns.")
    if settings.prefix_len or settings.turns > 1:
        workload = with_sharing(workload, settings, checkpoint)
        workload.shares_prefixes = True
    if settings.request_rate:
        workload = with_arrivals(workload, settings)
    if settings.late_prompts:
        workload = with_late_prompts(workload, settings, checkpoint)
    is_paced = workload.is_timed or settings.concurrency or settings.late_prompts
    if settings.backlog and (is_paced or workload.has_conversations):
        raise BadInput(
            "Requests that come later would wait behind workload.backlog; send them all at once."
        )
    return with_adapters(workload, settings.loras) if settings.loras else workload


def _history(
    workload: Workload, settings: WorkloadSettings, dataset: Path | None, checkpoint: Checkpoint
) -> list[Request]:
    if settings.history == "same":
        return workload.requests
    # A larger sample begins with the smaller one.
    more = {"num_prompts": settings.num_prompts + _OTHER_PROMPTS, "history": "none"}
    larger, _ = build_workload(
        settings.model_copy(update=more), dataset, checkpoint, allow_fewer=True
    )
    measured = {request.prompt.tobytes() for request in workload.requests}
    if others := [
        request for request in larger.requests if request.prompt.tobytes() not in measured
    ]:
        return others
    raise BadInput(f"{settings.dataset} has no other prompts for a history; lower --num-prompts.")


def with_arrivals(workload: Workload, settings: WorkloadSettings) -> Workload:
    """Returns it at the settings' rate. Of a conversation, only the first turn has a time."""
    requests = [request.model_copy() for request in workload.requests]
    firsts = [request for request in requests if request.follows is None]
    for request, seconds in zip(firsts, arrival_times(len(firsts), settings), strict=True):
        request.at_us = round(seconds * 1e6)
    return workload.having(requests)


def arrival_times(count: int, settings: WorkloadSettings) -> list[float]:
    """Returns times with gamma-distributed gaps, scaled to the rate as in `vllm bench`."""
    assert settings.request_rate
    first, shape = settings.request_rate, settings.burstiness
    rise = ((settings.ramp_to or first) - first) / max(1, count - 1)
    means = [1 / (first + rise * index) for index in range(count)]
    generator = random.Random(f"arrivals {settings.seed}")
    gaps = means if shape == "inf" else [generator.gammavariate(shape, m / shape) for m in means]
    scale = sum(means) / (sum(gaps) or 1)
    return [time * scale for time in itertools.accumulate(gaps)]
