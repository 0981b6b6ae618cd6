"""What a worker is asked to run for a case, and its answer as a record."""

from collections.abc import Sequence
from typing import Any

from abreast.measure.lineup import Side
from abreast.measure.metrics import counter_metrics, trial_metrics
from abreast.measure.plan import PlannedCase
from abreast.measure.records import Output, Skip, Trial, Warmup
from abreast.target.handle import Job
from abreast.worker.engine import features_of
from abreast.workload.requests import Request

# Decode steps all look alike, and each adds about a megabyte to a trace.
PROFILE_TOKENS = 16


def job(case: PlannedCase, side: Side, most_tokens: int | None = None) -> Job:
    sampling = case.settings.sampling.model_dump()

    def asked(requests: list[Request], most: int | None) -> list[dict[str, Any]]:
        return [
            request.model_dump(exclude={"after_tokens"})
            | sampling
            | {"max_tokens": min(request.max_tokens, most or request.max_tokens)}
            for request in requests
        ]

    return {
        "requests": asked(case.workload.requests, most_tokens),
        "history": asked(case.workload.history, None),
        "concurrency": case.settings.workload.concurrency,
        "after_tokens": [
            request.after_tokens * case.settings.sampling.width
            for request in case.workload.requests
        ],
        "keep_prefix_cache": not case.settings.measure.reset_prefix_cache,
        "slowdown": case.slowdown_for(side.worker.target)._asdict(),
    }


def skip_of(case: PlannedCase, sides: Sequence[Side]) -> Skip | None:
    needed = features_of(case.settings.sampling.model_dump())
    for launch in (side.launch for side in sides):
        if lacking := sorted(needed - set(launch.features)):
            reason = f"{launch.target} has no {' or '.join(lacking)}"
            return Skip(case=case.name, target=launch.target, reason=reason)
    return None


def warm_up(case: PlannedCase, side: Side) -> Warmup:
    # Never on another case's prefixes, even in a suite that keeps the cache between trials.
    work = job(case, side, case.settings.measure.warmup_tokens) | {"keep_prefix_cache": False}
    return Warmup(**identity(case, side), duration_s=side.worker.trial(work)["duration_s"])


def as_trial(case: PlannedCase, side: Side, reply: dict[str, Any], **place: Any) -> Trial:
    outputs = [Output(**output) for output in reply.pop("outputs")]
    duration_s, width = reply["duration_s"], case.settings.sampling.width
    metrics = trial_metrics(outputs, case.workload.prompt_tokens, duration_s, width)
    metrics |= counter_metrics(reply["counters"], duration_s)
    if case.checkpoint.image:
        metrics["generation_s"] = duration_s
    return Trial(**identity(case, side), **place, metrics=metrics, outputs=outputs, **reply)


def require_lengths(case: PlannedCase, side: Side, trial: Trial) -> Trial:
    if wrong := trial.wrong_length(case.workload):
        raise side.worker.failures.wrong_length(*wrong)
    return trial


def identity(case: PlannedCase, side: Side) -> dict[str, Any]:
    return {"case": case.name, "target": side.launch.target, "launch": side.launch.id}
