"""From a suite to its scenarios, each with its model and its requests."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.kinds import kind_of, with_implied_kinds
from abreast.kinds.base import RequestKind
from abreast.model.checkpoint import Checkpoint, quantisation_of
from abreast.model.tokenizer import Vocabulary
from abreast.plan.targets import options_of, own_model, slowdown_of
from abreast.plan.weights import ModelFinder, is_dummy
from abreast.results.cases import CaseRecord, StoredSettings
from abreast.results.head import GateRecord
from abreast.results.metrics import HIT_RATE
from abreast.results.workload import Workload
from abreast.suite.load import Suite, load_suite
from abreast.suite.matrix import Case
from abreast.suite.settings import EACH_CATEGORY, Settings, WorkloadSettings
from abreast.system import machine
from abreast.system.paths import are_shipped, shipped_datasets, user_path
from abreast.targets.syntax import Slowdown, Target, is_slowdown, parse_targets
from abreast.workload.agents import AgentTraces
from abreast.workload.dataset import Dataset, categories, find_dataset, open_dataset

MOST_SEARCHED_REQUESTS = 5000  # in one try of a search of loads
# As vLLM and llama.cpp name them.
_QUANTISING = ("quantization", "kv_cache_dtype", "cache_type_k", "cache_type_v")
_UNQUANTISED = (None, False, "auto", "f32", "f16", "bf16")
_DUMMY = (
    "With load_format=dummy the weights are random, so no reference model can judge the outputs, "
    "and drafts and experts do not behave as with real ones."
)


@dataclass(frozen=True)
class Scenario:
    """A case that is ready to run: a model, options, requests, a proof and checks.

    A plain workload is a list of one, and a matrix has one for each cell.
    """

    name: str
    settings: Settings
    kind: RequestKind
    checkpoint: Checkpoint
    workload: Workload
    is_main: bool = True  # it has the user's own model, and so the checks run beside it
    planted: Mapping[str, Slowdown] = field(default_factory=dict)  # by target, over its own
    rebuild: Callable[[WorkloadSettings], Workload] | None = None  # for a search of loads
    copies: Mapping[str, Checkpoint] = field(default_factory=dict)  # by a target's `model`
    is_served: bool = False  # its targets are engines, and it starts their servers

    @property
    def output_tokens(self) -> int:
        """The number that one trial generates."""
        return self.workload.output_tokens * self.settings.sampling.width

    @property
    def is_reserve(self) -> bool:
        """Whether it waits for a change that has its words. The main one never does."""
        return bool(self.settings.gate.words) and not self.is_main

    @property
    def is_checked_alone(self) -> bool:
        """Whether its checks need its own model and options, and cannot run on the user's."""
        return not self.is_main and (self.is_reserve or bool(self.workload.extras))

    @property
    def longest_request(self) -> int:
        """The most prompt and output tokens of any request, those of a search of loads too."""
        requests, wanted = self.workload.requests + self.workload.history, self.settings.workload
        if self.rebuild and self.settings.capacity.search and wanted.dataset != "random":
            with contextlib.suppress(BadInput):  # too many to hold, so the search never has them
                more = {"num_prompts": MOST_SEARCHED_REQUESTS, "conversations": None}
                requests = requests + self.rebuild(wanted.model_copy(update=more)).requests
        return max(request.length for request in requests) + self.settings.sampling.unread_tokens

    def tokens_at_once(self, most_sequences: int | None) -> int:
        """Returns the most that a KV cache could be asked to hold."""
        width, concurrency = self.settings.sampling.width, self.settings.workload.concurrency
        lengths = sorted(
            (len(r.prompt) + r.max_tokens for r in self.workload.requests), reverse=True
        )
        return sum([n for n in lengths[:concurrency] for _ in range(width)][:most_sequences])

    def side(self, target: Target) -> Target:
        """Returns what is started for a target."""
        return target.as_server if self.is_served else target

    def options_for(self, target: Target) -> dict[str, Any]:
        """Returns those that go to the engine."""
        target = self.side(target)
        options = options_of(self.settings, target)
        if is_slowdown(options.get("fault")):
            del options["fault"]
        options.pop("revision", None)  # the model has been fetched at it
        if not target.spec.takes_url:  # for that, it is a name to send
            options.pop("model", None)
        return options

    def seen_by(self, target: Target) -> "Scenario":
        """Returns it with the target's own weights, if it has any."""
        copy = self.copies.get(own_model(self.settings, target) or "")
        return replace(self, checkpoint=copy) if copy and copy != self.checkpoint else self

    def quantisation(self, target: Target) -> str | None:
        """Returns what the user asked of a target that costs it more than rounding, if anything."""
        options = self.options_for(target)
        asked = [f"{k}={options[k]}" for k in _QUANTISING if options.get(k) not in _UNQUANTISED]
        if method := quantisation_of(self.seen_by(target).checkpoint):
            asked.append(f"{method} weights")
        return " and ".join(asked) or (
            "checks.quantised" if self.settings.checks.quantised else None
        )

    def has_other_weights(self, targets: Sequence[Target]) -> bool:
        """Returns whether these targets do not all load the same."""
        models = (self.seen_by(target).checkpoint for target in targets)
        return len({(model.folder, model.gguf) for model in models}) > 1

    def why_unlike(self, targets: Sequence[Target]) -> str | None:
        """Returns why these targets' outputs may differ by more than rounding, if they may."""
        if self.settings.checks.exact or self.kind.check:
            return None
        if self.has_other_weights(targets):
            return "the sides have other weights"
        if not Vocabulary(self.checkpoint).has_text:  # so there is no text to compare quality on
            return None
        asked = next(filter(None, map(self.quantisation, targets)), None)
        return asked and f"a side runs with {asked}"

    @property
    def has_private_questions(self) -> bool:
        """Whether its quality is measured on the user's own task or texts."""
        quality = self.settings.quality
        return not (self.settings.share_prompts or are_shipped(quality.task, quality.dataset))

    @property
    def wants_prefix_cache(self) -> bool:
        """Whether the cache is part of what is measured."""
        return self.workload.shares_prefixes or not self.settings.measure.reset_prefix_cache

    def slowdown_for(self, target: Target) -> Slowdown:
        """Returns the slowdown to plant in this target."""
        return self.planted.get(target.name) or slowdown_of(self.settings, target)

    def record(self, targets: Sequence[Target], gate: GateRecord | None) -> CaseRecord:
        """Returns what a result keeps of it, with the metrics that a comparison is to gate."""
        case = CaseRecord(
            name=self.name,
            kind=self.kind.name,
            model=self.checkpoint.name,
            model_revision=self.checkpoint.revision,
            settings=StoredSettings(**self.settings.model_dump()),
            workload=self.workload,
            image=self.checkpoint.image,
            unlike=self.why_unlike(targets),
            is_main=self.is_main,
            is_served=self.is_served,
            has_private_questions=self.has_private_questions,
        )
        if gate:
            case.speeds = gate.metrics if self.is_main else [self.kind.throughput]
        if gate and len({target.engine for target in targets}) == 1:
            own = [HIT_RATE] if self.workload.replays_conversations else []
            costs = dict.fromkeys([*self.settings.gate.costs, *own])
            case.costs = [name for name in costs if name not in case.speeds]
        return case


def plan_scenarios(
    suite: Suite, workload: Workload | None = None
) -> tuple[list[Scenario], list[str]]:
    """Returns the cases and any warnings. A stored `workload` takes the place of the suite's."""
    # A count that was typed, or that names a case, must be met. A suite's default is only a wish.
    allow_fewer = "workload.num_prompts" not in suite.overridden and not any(
        case.settings.workload.num_prompts != suite.settings.workload.num_prompts
        for case in suite.cases
    )
    datasets = {
        name: find_dataset(name, suite.folder_of("workload.dataset"))
        for name in {case.settings.workload.dataset for case in suite.cases} - {"random"}
    }
    targets = parse_targets(suite.settings.targets)
    models, warnings = ModelFinder(suite, targets), list[str]()
    cases, built = [], dict[object, tuple[Workload, list[str]]]()
    for case in (part for whole in suite.cases for part in _by_category(whole, datasets)):
        settings, kind = case.settings, kind_of(case.settings)
        checkpoint, copies = models.of(settings, kind)
        dataset = datasets.get(settings.workload.dataset)
        key = checkpoint, settings.model_dump_json(include=set(kind.tables))
        if key not in built:
            built[key] = (
                (workload, [])
                if workload
                else kind.workload(settings, checkpoint, dataset, allow_fewer)
            )
        requests, notes = built[key]
        warnings += notes if case.is_main else []  # or the user did not choose its model
        has_dummy = any(is_dummy(settings, target) for target in targets)
        if has_dummy and settings.checks.reference:
            warnings.append(_DUMMY)
        if has_dummy or kind.has_form(
            settings.sampling, requests
        ):  # the reference knows no grammar
            checks = settings.checks.model_copy(update={"reference": False})
            settings = settings.model_copy(update={"checks": checks})
        rebuild = partial(_rebuilt, kind, settings, checkpoint, dataset)
        is_served = settings.gate.served and not any(each.spec.is_server for each in targets)
        made = Scenario(case.name, settings, kind, checkpoint, requests, case.is_main)
        cases.append(replace(made, rebuild=rebuild, copies=copies, is_served=is_served))
    return cases, list(dict.fromkeys(models.warnings + warnings))


def _rebuilt(
    kind: RequestKind,
    settings: Settings,
    model: Checkpoint,
    dataset: Path | None,
    wanted: WorkloadSettings,
) -> Workload:
    return kind.workload(settings.model_copy(update={"workload": wanted}), model, dataset, True)[0]


def _by_category(case: Case, datasets: Mapping[str, Path]) -> Iterator[Case]:
    workload = case.settings.workload
    if workload.category and workload.dataset not in datasets:
        raise BadInput("Random prompts have no categories; leave out workload.category.")
    if workload.category != EACH_CATEGORY:
        yield case
        return
    for category in categories(datasets[workload.dataset], workload):
        change = {"workload": workload.model_copy(update={"category": category})}
        name = f"{case.name},category={category}".removeprefix("default,")
        yield replace(case, name=name, settings=case.settings.model_copy(update=change))


def read_suite(name: str, overrides: Mapping[str, Any], *, compare: bool = False) -> Suite:
    """Loads a suite as it applies on this machine, with the user's settings laid over it."""
    load = partial(load_suite, name, cuda=bool(machine.gpus()), compare=compare)
    suite, dataset = load(overrides), overrides.get("workload.dataset")
    if not (isinstance(dataset, str) and (path := _file_of(dataset))):
        return with_implied_kinds(suite)
    own = _brought_by(path, suite.settings, {k.removeprefix("matrix.") for k in overrides})
    own = {key: value for key, value in own.items() if f"matrix.{key}" not in overrides}
    return with_implied_kinds(load(own | dict(overrides)) if own else suite)


def _file_of(dataset: str) -> Path | None:
    path = shipped_datasets().get(dataset) or user_path(dataset)
    return path if dataset != "random" and (path.is_file() or path.is_dir()) else None


def _brought_by(path: Path, settings: Settings, typed: Collection[str]) -> dict[str, Any]:
    """Returns the keys that recorded traffic changes. With None, it has a value of its own."""
    file = open_dataset(path, settings.workload)
    if isinstance(file, Dataset) and not (file.is_timed or file.has_sessions):
        return {"workload.output_len": None} if file.is_of_requests else {}
    own: dict[str, Any] = {
        f"workload.{k}": None for k in ("concurrency", "output_len", "request_rate")
    }
    # Each step of a search replays whole conversations, so it waits to be given latency targets.
    if file.has_sessions and any(key.startswith("goodput.") for key in typed):
        own["capacity.search"] = settings.capacity.search
    if isinstance(file, AgentTraces) and "workload.num_prompts" not in typed:
        own["workload.conversations"] = "all"
    return own
