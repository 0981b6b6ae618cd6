"""A whole plan: its targets and cases, how they share launches, and the result that it opens."""

import hashlib
import itertools
import json
import traceback
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, ModelUnfit
from abreast.model.twins.names import EMULATE
from abreast.plan.architectures import check_seeded
from abreast.plan.devices import check_devices
from abreast.plan.scenarios import Scenario, plan_scenarios
from abreast.plan.targets import limits_of, plan_targets
from abreast.private.vault import hidden
from abreast.results.capabilities import Capabilities
from abreast.results.head import GateRecord, Kind
from abreast.results.host import Host
from abreast.results.metrics import HIT_RATE, METRICS, WAIT
from abreast.results.result import Result
from abreast.results.workload import Workload
from abreast.stats.sequential import ERROR_RATE
from abreast.suite.load import Suite
from abreast.suite.settings import Settings
from abreast.system import machine
from abreast.targets.handle import Start
from abreast.targets.launcher import log_path
from abreast.targets.releases import VERSION, lacks_triton, lent_triton
from abreast.targets.syntax import Target
from abreast.worker.device import GPU_SHARE
from abreast.worker.engine import Setup

DEFAULT_BUDGET_S = 300.0  # and as much again for scenarios
_AMPLE = 32  # times the weights: two sides, in a wider type, with their caches and libraries
_WHOLE_GPU = 0.95  # the rest is for each process's context
THREADS = "env.OMP_NUM_THREADS"  # as a target's option
_NOT_TIMED: Any = dict.fromkeys(("description", "stand_in", "checks", "waivers", "quality"), True)
_NOT_TIMED |= {"share_prompts": True, "gate": {"fail_fast"}}


@dataclass(frozen=True)
class Plan:
    """What a command is about to run."""

    suite: Suite
    targets: list[Target]
    cases: list[Scenario]
    warnings: list[str]
    threads: int | None = None  # for each engine, in place of one for every core
    traced: tuple[Sequence[str], ...] = ()  # for each target, the files whose lines it notes
    is_eager: bool = False  # engines compile nothing, so they start sooner and a trace sees all

    @property
    def main(self) -> Scenario:
        """The first scenario, whose settings also give those that hold for the whole run."""
        return self.cases[0]

    @property
    def can(self) -> Capabilities:
        """What all of its targets can do, as far as that is known before they start."""
        return Capabilities.of([target.engine for target in self.targets])

    @property
    def is_upgrade(self) -> bool:
        """Whether its sides are two installations or two tagged releases, and not two commits."""
        places = [(target.where or "", target.home) for target in self.targets]
        are_whole = all(
            not home or VERSION.fullmatch(at.removeprefix("git:")) for at, home in places
        )
        return are_whole and len({at for at, _ in places}) > 1

    @property
    def is_unchanged(self) -> bool:
        """Whether its sides are the very same code under the same options."""
        old, *others = ((t.engine, t.python, t.program, t.options) for t in self.targets)
        return all(new == old for new in others)

    @property
    def shares_a_server(self) -> bool:
        """Whether two of its targets are at one URL, and so have one prefix cache."""
        urls = [url for target in self.targets if (url := target.options.get("url"))]
        return len(set(urls)) < len(urls)

    def judges(self, check: str) -> bool:
        """Returns whether a check that no scenario has to name counts in the verdict."""
        settings = self.suite.settings
        is_named = "checks.only" not in self.suite.overridden or check in (
            settings.checks.only or ()
        )
        return settings.gate.outputs and is_named

    def fails_fast_on(self, check: str) -> bool:
        """Returns whether a failure of such a check ends the comparison."""
        settings = self.suite.settings
        return settings.gate.fail_fast and not (self.is_upgrade or check in settings.waivers)

    def served(self) -> "Plan":
        """Returns it with its targets' servers, and the one scenario in which they are checked."""
        first = [case for case in self.cases if case.is_served and not case.is_checked_alone][:1]
        return replace(self, targets=[each.as_server for each in self.targets], cases=first)

    def only(self, names: Collection[str]) -> "Plan":
        """Returns it with just these cases, and with the targets that the first of them starts."""
        cases = [case for case in self.cases if case.name in names]
        return replace(self, targets=list(map(cases[0].side, self.targets)), cases=cases)

    def on_own_model(self) -> "Plan":
        """Returns it without the scenarios that run on a stand-in for the user's model."""
        return replace(self, cases=[case for case in self.cases if case.is_main])

    def groups(self) -> list[list[Scenario]]:
        """Returns the runs of cases that one launch of each target can serve."""

        def needs(case: Scenario) -> object:
            options = [case.options_for(target) for target in self.targets]
            apart = case.settings.gate.interleave == "launches"
            caching = [
                each.get("enable_prefix_caching", case.wants_prefix_cache) for each in options
            ]
            models = [case.seen_by(target).checkpoint for target in self.targets]
            return (
                case.checkpoint,
                models,
                case.settings.measure,
                options,
                apart,
                caching,
                case.is_served,
                case.kind.setup(case.settings),
            )

        return [list(group) for _, group in itertools.groupby(self.cases, needs)]

    def compiles(self, case: Scenario) -> bool:
        """Returns whether a side compiles its model as users run it, as vLLM does on a GPU."""
        for target in self.targets:
            usual = {} if machine.gpus() else target.spec.eager
            options = {**usual, **case.options_for(target)}
            if any(options.get(name) != value for name, value in target.spec.eager.items()):
                return True
        return False

    def starts_untimed_first(self, group: Sequence[Scenario], result: Result) -> bool:
        """Returns True if start-up is gated, and a first start may build what later ones load."""
        builds = self.compiles(group[0]) or bool(machine.gpus() and self.targets[0].spec.eager)
        return builds and result.gates_the_start([case.name for case in group])

    def fits_together(self, case: Scenario) -> bool:
        """Returns False if the sides are known to ask for more memory than there is.

        On a GPU that is by their own options, under which the second to start would get only what
        the first had left. On a CPU it is by their weights, and a third more.
        """
        if len(self.targets) > 1 and machine.gpus():
            shares = (self._share_of_a_gpu(case, target) for target in self.targets)
            return bool(case.settings.gate.devices) or sum(shares) <= _WHOLE_GPU
        if not case.checkpoint.parameters or len(self.targets) == 1:
            return True
        dtypes = (str(case.options_for(target).get("dtype")) for target in self.targets)
        each = sum(2 if dtype.endswith("16") else 4 for dtype in dtypes)
        return case.checkpoint.parameters * each * 4 / 3 < machine.available_memory()

    def _share_of_a_gpu(self, case: Scenario, target: Target) -> float:
        asked = case.options_for(target).get(target.spec.memory_share)
        return asked if isinstance(asked, int | float) else GPU_SHARE / len(self.targets)

    def has_ample_room(self, case: Scenario) -> bool:
        """Returns True for a scenario or servers with so few weights that the sides surely fit."""
        weights = sum(file.stat().st_size for file in case.checkpoint.folder.glob("*.safetensors"))
        is_small = self.suite.has_scenarios or all(target.spec.command for target in self.targets)
        return is_small and 0 < weights * _AMPLE < machine.available_memory()

    def start(self, target: Target, group: Sequence[Scenario], loaded: int, nonce: int) -> Start:
        """Returns the terms of a launch that serves a group, as one of `loaded` engines."""
        target = group[0].side(target)
        first, workloads = group[0].seen_by(target), [case.workload for case in group]
        widest = max(case.settings.sampling.width for case in group)
        setup = Setup(
            model=str(first.checkpoint.folder),
            seed=first.settings.workload.seed,
            num_requests=widest * max(sum(r.samples for r in w.requests) for w in workloads),
            longest_request=(longest := max(case.longest_request for case in group)),
            total_tokens=widest
            * max(longest, *(w.prompt_tokens + w.output_tokens for w in workloads)),
            prefix_caching=first.wants_prefix_cache,
            engines_loaded=loaded,
            model_name=first.checkpoint.name,
            gguf=str(first.checkpoint.gguf) if first.checkpoint.gguf else None,
            # Two sides on one server must not warm its prefix cache for each other.
            nonce=nonce + (target.position if self.shares_a_server else 0),
            is_private=any(c.workload.is_private or c.has_private_questions for c in group),
            loras=first.checkpoint.loras,
            most_images=max(count for workload in workloads for count in [0, *workload.images]),
            **first.kind.setup(first.settings),
        )
        options = first.options_for(target) | ({THREADS: self.threads} if self.threads else {})
        options |= target.spec.eager if self.is_eager else {}
        if options.pop(EMULATE, False) and lacks_triton(target):
            options["env.PYTHONPATH"] = str(lent_triton(target))
        traced = self.traced[target.position] if self.traced else ()
        return Start(target, options, limits_of(first.settings.measure), setup, traced)

    def gate(self) -> GateRecord:
        """Returns the terms of a comparison. Raises BadInput for a metric with no value."""
        settings = self.main.settings
        metrics = list(dict.fromkeys(settings.gate.metrics or settings.metrics[:1]))
        # Pauses make up most of a replay's time, so its throughput would hide a slowdown.
        if self.main.workload.replays_conversations and "gate.metrics" not in self.suite.overridden:
            metrics = list(dict.fromkeys([WAIT, *(settings.gate.metrics or ())]))
        for name, case in itertools.product(metrics, self.on_own_model().cases):
            one_token = all(request.max_tokens == 1 for request in case.workload.requests)
            if one_token and name.endswith(("tpot_ms", "itl_ms")):
                raise BadInput(
                    f"{name} cannot be gated on outputs of one token; raise --output-len, "
                    "or choose other gate.metrics."
                )
            if METRICS[name].may_be_zero and not case.settings.goodput.limits:
                raise BadInput(f"{name} needs a latency target; pass --goodput ttft:500.")
        gate = gate_record(settings, metrics)
        if self.suite.has_scenarios and not settings.budget:
            gate.budget_s *= 2
        return gate

    def new_result(self, kind: Kind, command: str, gate: GateRecord | None = None) -> Result:
        """Returns a result with no records yet."""
        settings, host = self.main.settings, Host.here()
        sides = [target.record() for target in self.targets]
        shown = [*settings.metrics, *(settings.gate.metrics or [])]
        if self.main.workload.replays_conversations:
            shown = [*shown, WAIT] if "metrics" in self.suite.overridden else [WAIT, *shown]
            shown += [HIT_RATE] if gate else []  # a run has it in the table of conversations
        return Result(
            kind=kind,
            command=command,
            suite=self.suite.name,
            shown_metrics=list(dict.fromkeys(shown)),
            margin=settings.margin,
            gate=gate,
            host=host,
            targets=sides,
            cases=[case.record(self.targets, gate) for case in self.cases],
            notices=self.warnings,
            digest=self.digest(),
        )

    def digest(self) -> str:
        """Returns a digest of all that an earlier result must share for its work to count."""
        host, sides = Host.here(), [(target.record(), target.home) for target in self.targets]
        work = [
            (case.name, case.settings.for_digest(), case.checkpoint, case.workload.digest)
            for case in self.cases
        ]
        models = dict.fromkeys(c.seen_by(t).checkpoint for c in self.cases for t in self.targets)
        terms = [sides, work, [each.fingerprint() for each in models], host.processor, host.gpus]
        return hashlib.sha256(repr(terms).encode()).hexdigest()


def make_plan(suite: Suite, logs: Path | None = None, workload: Workload | None = None) -> Plan:
    """Locates the targets and builds the cases. Raises BadInput for whatever cannot run."""
    targets, warnings = plan_targets(suite, logs)
    try:
        cases, notes = plan_scenarios(suite, workload)
        check_seeded({case.checkpoint for case in cases}, targets)
    except ModelUnfit as error:
        # The log keeps the whole cause, such as the hub's answer, that the sentence cuts short.
        if log := logs and log_path(logs, targets[0]):
            cause = hidden("".join(traceback.format_exception(error)))
            log.write_text(cause, "utf-8", "backslashreplace")
        names = " and ".join(dict.fromkeys(target.text for target in targets))
        raise BadInput(f"Cannot start {names}: {error}", log) from None
    if devices := suite.settings.gate.devices:
        check_devices(devices, targets)
    return Plan(suite, targets, cases, warnings + notes)


def gate_record(settings: Settings, metrics: list[str]) -> GateRecord:
    """Returns the terms of a comparison that gates these metrics."""
    return GateRecord(
        metrics=metrics,
        outputs=settings.gate.outputs,
        budget_s=settings.budget or DEFAULT_BUDGET_S,
        error_rate=ERROR_RATE,
        allow_inconclusive=False,
    )


def calibration_digest(target: str, cases: Sequence[Scenario], host: Host) -> str:
    """Returns a digest of all that must be the same for comparisons to be counted together."""
    dumps = (case.settings.model_dump(exclude=_NOT_TIMED, exclude_defaults=True) for case in cases)
    timed = [{key: value for key, value in dump.items() if value != {}} for dump in dumps]
    settings = list(zip(timed, (case.workload.digest for case in cases), strict=True))
    setup = [target, settings, host.processor, host.cores, host.gpus]
    return hashlib.sha256(json.dumps(setup, sort_keys=True).encode()).hexdigest()
