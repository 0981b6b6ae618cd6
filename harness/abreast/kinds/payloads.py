"""What all kinds share whose requests send a payload, and get one answer that is not tokens."""

from dataclasses import asdict
from typing import Any

from abreast.errors import BadInput
from abreast.kinds.base import RequestKind
from abreast.results.records import Trial
from abreast.results.workload import Request, Workload
from abreast.suite.load import Suite
from abreast.suite.settings import Settings, WorkloadSettings
from abreast.worker.engine import PAYLOAD, Sampling

_USUAL = ["request_throughput", "total_token_throughput", "median_e2el_ms", "p99_e2el_ms"]
_OF_TOKENS = ("output_throughput", "ttft_ms", "tpot_ms", "itl_ms")  # the ends of metrics' names
_OF_GENERATION = ("prefix_len", "turns", "late_prompts", "history", "loras", "images", "backlog")


class PayloadKind(RequestKind):
    """Its name is also that of its check, and of its folder in worker/kinds/.

    A request's one answer counts as one token.
    """

    throughput = "request_throughput"
    has_outputs = is_always_judged = True

    def __init__(self) -> None:
        self.check = self.name

    def terms(self, settings: Settings) -> dict[str, Any]:
        """Returns what its parts are told as an engine or the reference starts."""
        return {}

    def refuse_generation(self, settings: Settings) -> None:
        """Raises BadInput for a key that is about generating tokens."""
        wanted, usual = settings.workload, WorkloadSettings()
        unfit = [f"workload.{k}" for k in _OF_GENERATION if getattr(wanted, k) != getattr(usual, k)]
        for key in unfit + [f"sampling.{name}" for name in settings.sampling.changed()]:
            raise BadInput(f"{key} has no meaning for {self.answers}; leave it out.")

    def setup(self, settings: Settings) -> dict[str, Any]:
        return {"kind": self.name, "terms": self.terms(settings)}

    def sent(self, request: Request, shared: Sampling, honoured: object) -> dict[str, Any]:
        assert request.payload
        return {"prompt": [], "max_tokens": 1, PAYLOAD: asdict(request.payload)}

    def counted(self, trial: Trial, workload: Workload, width: int) -> dict[str, float]:
        metrics = super().counted(trial, workload, width)
        pairs = zip(workload.requests, trial.outputs, strict=True)
        tokens = sum(len(request.prompt) for request, output in pairs if not output.error)
        metrics["total_token_throughput"] = tokens / trial.duration_s
        return {name: metrics[name] for name in _applying(list(metrics))}


def with_metrics_of_requests(settings: Settings, suite: Suite) -> Settings:
    """Returns them with the metrics of whole requests in the place of those of tokens."""
    keys: dict[str, Any] = {}
    if settings.gate.metrics and "gate.metrics" not in suite.overridden:
        gated = _applying(settings.gate.metrics) or None
        keys["gate"] = settings.gate.model_copy(update={"metrics": gated})
    if (kept := _applying(settings.metrics)) != settings.metrics:
        keys["metrics"] = list(dict.fromkeys(_USUAL + kept))
    return settings.model_copy(update=keys)


def _applying(metrics: list[str]) -> list[str]:
    return [name for name in metrics if not name.endswith(_OF_TOKENS)]
