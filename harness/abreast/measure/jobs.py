"""What a worker is asked to run for a case, and its answer as a record."""

from collections.abc import Iterator, Sequence
from typing import Any

from abreast.measure.lineup import Side
from abreast.plan.cases import PlannedCase
from abreast.results.metrics import counter_metrics, goodput_metrics, trial_metrics
from abreast.results.records import Output, Skip, Trial, Warmup
from abreast.results.workload import Request
from abreast.targets.handle import Job

# Decode steps all look alike, and each adds about a megabyte to a trace.
PROFILE_TOKENS = 16
_WARM_UP_REQUESTS = 64


def job(case: PlannedCase, side: Side, most_tokens: int | None = None) -> Job:
    """With `most_tokens` it is an untimed pass, which waits for no clock."""
    sampling, width = case.settings.sampling.changed(), case.settings.sampling.width
    requests = case.workload.requests
    if most_tokens and (case.workload.is_timed or side.worker.target.spec.is_server):
        requests = requests[: min(_WARM_UP_REQUESTS, 2 * (case.settings.workload.concurrency or 4))]

    def asked(requests: list[Request], most: int | None) -> list[dict[str, Any]]:
        return [
            request.model_dump(include={"prompt", "seed"})
            | sampling
            | {"max_tokens": min(request.max_tokens, most or request.max_tokens)}
            for request in requests
        ]

    return {
        "requests": asked(requests, most_tokens),
        "history": asked(case.workload.history, None),
        "concurrency": case.settings.workload.concurrency,
        "timings": [
            {
                "after_tokens": request.after_tokens * width,
                "at_us": None if most_tokens else request.at_us,
                "follows": request.follows,
            }
            for request in requests
        ],
        "timeout_s": case.settings.measure.timeout,
        "keep_prefix_cache": not case.settings.measure.reset_prefix_cache,
        "slowdown": case.slowdown_for(side.worker.target)._asdict(),
    }


def skip_of(case: PlannedCase, sides: Sequence[Side]) -> Skip | None:
    needed = case.settings.sampling.needs()
    for launch in (side.launch for side in sides):
        if lacking := sorted(needed - set(launch.features)):
            reason = f"{launch.target} has no {' or '.join(lacking)}"
            return Skip(case=case.name, target=launch.target, reason=reason)
    return None


def warm_up(case: PlannedCase, side: Side) -> Warmup:
    # Never on another case's prefixes, even in a suite that keeps the cache between trials.
    work = job(case, side, case.settings.measure.warmup_tokens) | {"keep_prefix_cache": False}
    reply = side.worker.trial(work)
    if reply.get("fatal"):
        raise side.worker.failures.gave_out(reply["fatal"])
    return Warmup(**identity(case, side), duration_s=reply["duration_s"])


def as_trial(case: PlannedCase, side: Side, reply: dict[str, Any], **place: Any) -> Trial:
    outputs = [Output(**output) for output in reply.pop("outputs")]
    duration_s, width, counters = (
        reply["duration_s"],
        case.settings.sampling.width,
        reply["counters"],
    )
    # A server counts its own template's tokens, and none of a request that failed.
    prompt_tokens = counters.get(
        "prompt_tokens", 0 if reply.get("fatal") else case.workload.prompt_tokens
    )
    metrics = trial_metrics(outputs, prompt_tokens, duration_s, width)
    metrics |= goodput_metrics(outputs, case.settings.goodput.limits, duration_s, width)
    metrics |= counter_metrics(counters, duration_s)
    if case.checkpoint.image:
        metrics["generation_s"] = duration_s
    return Trial(**identity(case, side), **place, metrics=metrics, outputs=outputs, **reply)


def checked(case: PlannedCase, side: Side, trial: Trial, lengths: bool = True) -> Iterator[Trial]:
    """What a server answered before it gave out is kept. Not all servers can be held to lengths."""
    if (
        lengths
        and not side.worker.target.spec.is_server
        and (wrong := trial.wrong_length(case.workload))
    ):
        raise side.worker.failures.wrong_length(*wrong)
    yield trial
    if trial.fatal:
        raise side.worker.failures.gave_out(trial.fatal)


def client_is_behind(trial: Trial) -> bool:
    late_ms = trial.counters.get("client_lag_us", 0) / 1000
    busy = trial.counters.get("client_cpu_us", 0) / 1e6 / trial.duration_s
    waited_ms = trial.metrics.get("median_ttft_ms", 0)
    return late_ms > max(5, waited_ms / 20) or (busy > 0.9 and trial.duration_s > 0.2)


def identity(case: PlannedCase, side: Side) -> dict[str, Any]:
    return {"case": case.name, "target": side.launch.target, "launch": side.launch.id}
