"""From a case's settings to its workload."""

from pathlib import Path

from abreast.model.checkpoint import Checkpoint
from abreast.suite.settings import WorkloadSettings
from abreast.workload.requests import Workload
from abreast.workload.sample import sample
from abreast.workload.synthetic import synthesize, with_late_prompts


def build_workload(
    settings: WorkloadSettings, dataset: Path | None, checkpoint: Checkpoint, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """The workload and its warnings. With no dataset file, the prompts are synthetic."""
    warnings: list[str] = []
    if dataset is None:
        workload = synthesize(settings, checkpoint)
    else:
        workload, warnings = sample(dataset, settings, checkpoint, allow_fewer=allow_fewer)
        if settings.input_len:
            warnings.append(
                f"--input-len applies to --dataset random only; the prompts of {settings.dataset} "
                "keep their own lengths."
            )
    if settings.late_prompts:
        workload = with_late_prompts(workload, settings, checkpoint)
    total = len(workload.requests)
    # What is left of two prompts may well be alike.
    if settings.input_scale < 1 and dataset:
        return workload, warnings
    if repeated := total - len({request.prompt.tobytes() for request in workload.requests}):
        warnings.append(
            f"{repeated:,} of the {total:,} prompts from {settings.dataset} repeat another one, "
            "which favours an engine with prefix caching on."
        )
    return workload, warnings
