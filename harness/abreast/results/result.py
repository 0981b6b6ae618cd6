"""A result: what was planned, the records of what happened, and the summary drawn from them."""

import platform
from datetime import datetime, timezone
from typing import Any, Final, Literal

import psutil
from pydantic import BaseModel, Field, PrivateAttr, computed_field

from abreast import __version__
from abreast.errors import BadInput, MeasurementFailed
from abreast.results.findings import Finding, Golden, JudgeRecord, as_probes
from abreast.results.metrics import METRICS
from abreast.results.quality import Accuracy, Fidelity, Unjudged
from abreast.results.records import (
    Block,
    Capacity,
    Difference,
    Finished,
    ImageModel,
    Launch,
    Notice,
    Picture,
    Profile,
    Record,
    Skip,
    Trial,
    UsualNoise,
    Warmup,
    Workload,
)
from abreast.results.summary import Summary
from abreast.results.survey import Coverage, Work
from abreast.results.trials import NO_ROOM, TrialIndex
from abreast.system import machine
from abreast.worker.engine import Sampling
from abreast.worker.http.prompts import salted
from abreast.worker.registry import spec_of

FORMAT: Final = "abreast-result"
VERSION: Final = 2  # the newest. A result that needs nothing of it is written as version 1
UNFINISHED_RUN = "The run had not finished when this result was written."
BISECT = "abreast bisect"  # the command of each step of a bisection

Kind = Literal["run", "compare", "check", "import"]
CaseKind = Literal["text", "image", "figures"]  # the last were timed by another tool
Round = tuple[Trial, Trial]  # the baseline's, then the candidate's


class GateRecord(BaseModel):
    """The terms of a comparison."""

    metrics: list[str]
    outputs: bool
    budget_s: float
    error_rate: float
    allow_inconclusive: bool
    require_gain: bool = False
    time_limit_s: float | None = None
    cases_in_all: int | None = None  # that share the error rate, if others run elsewhere
    has_scenarios: bool = False  # as its cases, the main one first


class Host(BaseModel):
    """A machine, without its name."""

    system: str = ""
    processor: str = "unknown processor"
    cores: int = 0
    memory_bytes: int = 0
    gpus: list[str] = []

    @classmethod
    def here(cls) -> "Host":
        """Describes this machine."""
        return cls(
            system=f"{platform.system()} {platform.machine()}",
            processor=machine.processor(),
            cores=machine.usable_cores(),
            memory_bytes=psutil.virtual_memory().total,
            gpus=machine.gpus(),
        )


class TargetRecord(BaseModel):
    """A target as the user wrote it."""

    name: str
    text: str
    engine: str
    commit: str | None = None  # of a git ref
    label: str | None = None  # of a git ref, as people name it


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


class _StoredMeasure(_Stored):
    repeats: int = 1
    reset_prefix_cache: bool = True


class _StoredChecks(_Stored):
    exact: bool = False


class _StoredGate(_Stored):
    costs: list[str] = []
    proof: str | None = None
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
    model: str
    model_revision: str | None = None
    settings: StoredSettings
    workload: Workload
    image: ImageModel | None = None
    unlike: str | None = None  # why the sides' outputs may differ by more than rounding
    host: Host | None = None  # if it ran on a node of a cluster

    @classmethod
    def of_figures(cls, name: str, model: str, tool: str) -> "CaseRecord":
        """Makes a case that `tool` timed, of which only figures are known."""
        settings, workload = StoredSettings(sampling=Sampling()), Workload.of([], dataset=tool)
        return cls(name=name, model=model, settings=settings, workload=workload)

    @property
    def kind(self) -> CaseKind:
        """What its trials hold."""
        return "image" if self.image else "text" if self.workload.requests else "figures"

    def golden(self, trial: Trial) -> Golden:
        """Returns a trial's outputs as a batch that checks can compare with."""
        width, ids = self.settings.sampling.width, [list(o.token_ids) for o in trial.outputs]
        by_request = [list(filter(None, ids[i : i + width])) for i in range(0, len(ids), width)]
        probes = as_probes(self.workload, self.settings.sampling)
        if trial.salt is not None:
            prompts = salted([probe.prompt for probe in probes], trial.salt)
            probes = [p.but(prompt=tuple(ids)) for p, ids in zip(probes, prompts, strict=True)]
        return Golden(case=self.name, probes=probes, token_ids=by_request)


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class Result(BaseModel):
    """One result file. All that precedes `trials` can be read without the rest."""

    format: Literal["abreast-result"] = FORMAT
    version: Literal[1, 2] = 1
    abreast_version: str = __version__
    kind: Kind
    status: Literal["running", "complete", "interrupted", "failed"] = "running"
    error: str | None = None  # what ended it early
    started: str = Field(default_factory=_now)
    command: str
    suite: str
    shown_metrics: list[str]
    margin: float
    gate: GateRecord | None = None  # if `compare` wrote it
    # An error until it is concluded, so that a file left by a killed run never reads as a pass.
    summary: Summary = Summary(verdict="error")
    host: Host
    targets: list[TargetRecord] = Field(min_length=1)  # the baseline first, except in a check
    launches: list[Launch] = []
    warmups: list[Warmup] = []
    profiles: list[Profile] = []
    cases: list[CaseRecord] = Field(min_length=1)
    skips: list[Skip] = []
    blocks: list[Block] = []
    usual_noise: list[UsualNoise] = []
    work: list[Work] = []
    coverage: Coverage | None = None
    trials: list[Trial] = []
    findings: list[Finding] = []
    fidelities: list[Fidelity] = []
    accuracies: list[Accuracy] = []
    unjudged: list[Unjudged] = []
    capacities: list[Capacity] = []
    notices: list[str] = []
    judges: list[JudgeRecord] = []
    golden: list[Golden] = []
    baseline_golden: list[Golden] = []
    pictures: list[Picture] = []
    differences: list[Difference] = []
    checks_left_out: list[str] = []  # since a slowdown had settled the verdict
    outputs_cut_short: bool = False  # by the time limit, while they were being checked or judged
    digest: str | None = None  # of the plan, which a resumed run must share
    finished: list[str] = []  # cases
    _index: TrialIndex = PrivateAttr(default_factory=TrialIndex)

    @classmethod
    def refused(cls, kind: Kind, command: str) -> "Result":
        """Makes the result of a command that ended before it had a plan."""
        target = TargetRecord(name="none", text="none", engine="none")
        terms = {"suite": "none", "shown_metrics": [], "margin": 0, "host": Host.here()}
        parts = {"targets": [target], "cases": [CaseRecord.of_figures("default", "none", "none")]}
        return cls.model_validate({"kind": kind, "command": command} | terms | parts)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def checks_only(self) -> bool:
        """A key of the format that `kind` has overtaken."""
        return self.kind == "check"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unpaired(self) -> bool:
        """Whether it compares runs that were made apart."""
        return self.kind == "import" and len(self.targets) > 1

    @property
    def is_gate(self) -> bool:
        """Whether its verdict can be a regression."""
        return self.kind in ("compare", "check") or self.gate is not None

    @property
    def is_emulated(self) -> bool:
        """Whether any target's times say nothing of its speed."""
        return any(launch.emulated for launch in self.launches)

    @property
    def has_a_server(self) -> bool:
        """Whether any target is one."""
        return any(spec_of(target.engine).is_server for target in self.targets)

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been measured or checked, nor found to need neither."""
        known = self.trials or self.findings or self.fidelities or self.accuracies
        return not (known or (self.has_scenarios and not self.timed_cases))

    @property
    def has_scenarios(self) -> bool:
        """Whether it is a comparison whose cases are scenarios."""
        return bool(self.gate and self.gate.has_scenarios)

    @property
    def timed_cases(self) -> list[CaseRecord]:
        """Those that are not skipped."""
        skipped = {skip.case for skip in self.skips}
        return [case for case in self.cases if case.name not in skipped]

    def is_main(self, case: CaseRecord) -> bool:
        """Returns False for a scenario that is not the first."""
        return not self.has_scenarios or case is self.cases[0]

    def gated_in(self, case: CaseRecord) -> list[str]:
        """Returns the metrics that a comparison gates in a case, its costs last."""
        assert self.gate
        speeds = self.gate.metrics if self.is_main(case) else ["output_throughput"]
        is_one_engine = self.targets[0].engine == self.targets[-1].engine
        return list(dict.fromkeys(speeds + case.settings.gate.costs * is_one_engine))

    def is_cost(self, case: str, metric: str) -> bool:
        """Returns whether a row is gated only as one of `gate.costs`."""
        named = (each.settings.gate.costs for each in self.cases if each.name == case)
        return self.gate is not None and metric not in self.gate.metrics and metric in next(named)

    def margin_of(self, case: str, metric: str) -> float:
        """Returns the margin of one row."""
        own = (each.settings.margin for each in self.cases if each.name == case)
        margin = next(own) if self.has_scenarios else self.margin
        if not (known := METRICS.get(metric)):
            return margin
        baseline = self.trials_of(case, self.targets[0].name) if known.trifle else []
        if value := next((trial.metrics.get(metric) for trial in baseline), None):
            margin = max(margin, round(known.trifle / value, 2))
        return max(margin, known.margin)

    def add(self, record: Record) -> None:
        """Keeps a record. A finding or a capacity replaces an earlier one of the same thing."""
        match record:
            case Launch():
                self._add_launch(record)
            case Trial():
                self._add_trial(record)
            case Finished() | Notice() | JudgeRecord():
                self._add_once(record)
            case Capacity():
                others = [each for each in self.capacities if each.target != record.target]
                self.capacities = [*others, record]
            case Finding():
                earlier = self.finding(record.case, record.name, record.target)
                place = self.findings.index(earlier) if earlier else len(self.findings)
                self.findings[place : place + 1] = [record]
            case Skip():
                self._add_skip(record)
            case Coverage():
                self.coverage = record
            case Golden():
                (self.baseline_golden if record.of_baseline else self.golden).append(record)
            case _:
                getattr(self, _LISTS[type(record)]).append(record)

    def _add_once(self, record: Finished | Notice | JudgeRecord) -> None:
        if isinstance(record, Finished):
            self.finished += [] if record.case in self.finished else [record.case]
        elif isinstance(record, Notice):
            self.notices += [] if record.text in self.notices else [record.text]
        else:
            self.judges += [] if record in self.judges else [record]

    def _add_trial(self, trial: Trial) -> None:
        if self.kind == "compare":
            self._index.thin_out(self.trials, trial)
        if trial.outputs_left_out:
            self.version = VERSION
        if trial.outputs_left_out == "no room":
            self._add_once(Notice(text=NO_ROOM))
        self.trials.append(trial)

    def _add_skip(self, skip: Skip) -> None:
        self.skips.append(skip)
        self.finished += [skip.case] * (self.kind == "run")
        if len(self.skips) == len(self.cases) and not skip.by_choice:
            own = ", or pass --set workload.own_sampling=false" * any(
                case.workload.own_settings for case in self.cases
            )
            raise BadInput(f"Nothing can be measured, since {skip.reason}; change [sampling]{own}.")

    def _add_launch(self, launch: Launch) -> None:
        known = {each.source_digest for each in self.launches if each.target == launch.target}
        if known - {launch.source_digest}:
            raise MeasurementFailed(
                f"The code of {launch.target} has changed since its first launch in this result; "
                "delete the result, and measure afresh."
            )
        self.launches.append(launch)

    def finding(self, case: str, name: str, target: str) -> Finding | None:
        """Returns what this check found, if it ran."""
        key = (case, name, target)
        return next((f for f in self.findings if (f.case, f.name, f.target) == key), None)

    def trials_of(self, case: str, target: str) -> list[Trial]:
        """Returns them in the order run."""
        return list(self._index.of(self.trials, case, target))

    def rounds_by_block(self, case: str) -> list[list[Round]]:
        """Returns a comparison's whole rounds. A block that was cut short counts only if alone."""
        ours, theirs = (
            {(trial.block, trial.round): trial for trial in self.trials_of(case, target.name)}
            for target in self.targets
        )
        closed = [block.index for block in self.blocks if block.case == case]
        blocks: dict[int, list[Round]] = {index: [] for index in closed or [0]}
        for place, trial in ours.items():
            if trial.block in blocks and place in theirs:
                blocks[trial.block].append((trial, theirs[place]))
        return [rounds for rounds in blocks.values() if rounds]


_LISTS: dict[type, str] = {
    **{Warmup: "warmups", Profile: "profiles", Block: "blocks"},
    **{Picture: "pictures", Difference: "differences", UsualNoise: "usual_noise", Work: "work"},
    **{Fidelity: "fidelities", Accuracy: "accuracies", Unjudged: "unjudged"},
}
