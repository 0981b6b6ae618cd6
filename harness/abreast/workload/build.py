"""From a case's settings to its workload."""

from pathlib import Path

from abreast.errors import BadInput
from abreast.model.checkpoint import Checkpoint
from abreast.suite.settings import WorkloadSettings
from abreast.workload.arrivals import with_arrivals
from abreast.workload.replay import replay
from abreast.workload.requests import Request, Workload
from abreast.workload.sample import sample
from abreast.workload.sharing import with_sharing
from abreast.workload.synthetic import synthesize, with_late_prompts
from abreast.workload.traces import Trace

_OTHER_PROMPTS = 16


def build_workload(
    settings: WorkloadSettings, dataset: Path | None, checkpoint: Checkpoint, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """The workload and its warnings. With no dataset file, the prompts are synthetic."""
    warnings: list[str] = []
    if dataset is None:
        workload = synthesize(settings, checkpoint)
    elif (trace := Trace(dataset)).format:
        workload, warnings = replay(trace, settings, checkpoint, allow_fewer=allow_fewer)
    else:
        workload, warnings = sample(dataset, settings, checkpoint, allow_fewer=allow_fewer)
    if dataset and settings.input_len:
        warnings.append(
            f"--input-len applies to --dataset random only; the prompts of {settings.dataset} "
            "keep their own lengths."
        )
    if settings.prefix_len or settings.turns > 1:
        workload = with_sharing(workload, settings, checkpoint)
        workload.shares_prefixes = True
    if settings.request_rate:
        workload = with_arrivals(workload, settings)
    if settings.late_prompts:
        workload = with_late_prompts(workload, settings, checkpoint)
    if settings.history != "none":
        workload.history = _history(workload, settings, dataset, checkpoint)
    total = len(workload.requests)
    # What is left of two prompts may well be alike.
    if (settings.input_scale < 1 and dataset) or workload.shares_prefixes:
        return workload, warnings
    if repeated := total - len({request.prompt.tobytes() for request in workload.requests}):
        warnings.append(
            f"{repeated:,} of the {total:,} prompts from {settings.dataset} repeat another one, "
            "which favours an engine with prefix caching on."
        )
    return workload, warnings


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
    own = {request.prompt.tobytes() for request in workload.requests}
    if others := [request for request in larger.requests if request.prompt.tobytes() not in own]:
        return others
    raise BadInput(f"{settings.dataset} has no other prompts for a history; lower --num-prompts.")
