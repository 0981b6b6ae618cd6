"""A case as a result keeps it: its model, its settings, its requests, and what it is held to."""

from typing import Any

from pydantic import BaseModel

from abreast.results.findings import Golden, as_probes
from abreast.results.host import Host
from abreast.results.records import ImageModel, Trial
from abreast.results.workload import Workload
from abreast.worker.engine import Sampling
from abreast.worker.http.prompts import salted


class _Stored(BaseModel, extra="allow"):
    """Names only the keys that are read back, so that a change to suites strands no result."""


class _StoredWorkload(_Stored):
    seed: int = 0
    output_len: int | None = None
    input_scale: float = 1.0
    output_scale: float = 1.0
    concurrency: int | None = None
    history: str = "none"
    request_rate: float | None = None
    burstiness: float | str = 1.0
    ramp_to: float | None = None
    time_scale: float = 1.0
    prefix_len: int = 0
    turns: int = 1
    max_idle: float | None = None
    backlog: int = 0


class _StoredMeasure(_Stored):
    repeats: int = 1
    reset_prefix_cache: bool = True


class _StoredChecks(_Stored):
    exact: bool = False


class _StoredGate(_Stored):
    costs: list[str] = []
    proof: str | None = None
    words: str | None = None
    least_coverage: float | None = None


class StoredQuality(_Stored):
    """The limits of quality. Only a result that has measured it depends on them."""

    max_kl: float = 0
    min_top1_agreement: float = 0
    max_perplexity_rise: float = 0
    max_accuracy_loss: float | None = None


class StoredSettings(_Stored):
    """All the suite's settings for one case."""

    margin: float = 0
    thin_model: bool = False
    gate: _StoredGate = _StoredGate()
    workload: _StoredWorkload = _StoredWorkload()
    sampling: Sampling
    measure: _StoredMeasure = _StoredMeasure()
    checks: _StoredChecks = _StoredChecks()
    quality: StoredQuality = StoredQuality()
    goodput: dict[str, float | None] = {}
    capacity: dict[str, float] = {}
    waivers: dict[str, str] = {}
    options: dict[str, Any] = {}


class CaseRecord(BaseModel):
    """A case's model, settings and requests."""

    name: str
    kind: str  # of its requests
    model: str
    model_revision: str | None = None
    settings: StoredSettings
    workload: Workload
    image: ImageModel | None = None
    unlike: str | None = None  # why the sides' outputs may differ by more than rounding
    host: Host | None = None  # if it ran on a node of a cluster
    is_main: bool = True  # False for a scenario that is not the first
    is_served: bool = False  # its targets are engines, and it ran behind their servers
    is_timed: bool = True  # False for a twin that is only checked
    # The metrics that a comparison gates:
    speeds: list[str] = []
    costs: list[str] = []
    has_private_questions: bool = False  # or texts, by which its quality is measured

    @property
    def is_unseeded(self) -> bool:
        """Whether it samples with no seeds, so that only a distribution can be judged."""
        sampling = self.settings.sampling
        return not sampling.seeded and self.workload.is_sampled(sampling.temperature)

    @property
    def has_words(self) -> bool:
        """Whether it is a reserve, which is checked on its own model."""
        return bool(self.settings.gate.words)

    @property
    def is_private(self) -> bool:
        """Whether its engines were given any text of the user's own."""
        return self.workload.is_private or self.has_private_questions

    @classmethod
    def of_figures(cls, name: str, model: str, tool: str) -> "CaseRecord":
        """Makes a case that `tool` timed, of which only figures are known."""
        settings, workload = StoredSettings(sampling=Sampling()), Workload.of([], dataset=tool)
        return cls(name=name, kind="figures", model=model, settings=settings, workload=workload)

    def golden(self, trial: Trial) -> Golden:
        """Returns a trial's outputs as a batch that checks can compare with."""
        width, ids = self.settings.sampling.width, [list(o.token_ids) for o in trial.outputs]
        by_request = [list(filter(None, ids[i : i + width])) for i in range(0, len(ids), width)]
        probes = as_probes(self.workload, self.settings.sampling)
        if trial.salt is not None:
            prompts = salted([request.prompt for request in self.workload.requests], trial.salt)
            probes = [p.but(prompt=tuple(ids)) for p, ids in zip(probes, prompts, strict=True)]
        return Golden(case=self.name, probes=probes, token_ids=by_request)
