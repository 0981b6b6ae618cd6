"""Everything that can be settled, and refused, before an engine starts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.images.plan import plan_images
from abreast.model.checkpoint import Checkpoint, find_checkpoint, served_checkpoint
from abreast.results.workload import Workload
from abreast.suite.load import Suite
from abreast.suite.matrix import Case
from abreast.suite.settings import EACH_CATEGORY, EVERY_ENGINE, Settings, WorkloadSettings
from abreast.system.dotted import flatten
from abreast.system.paths import user_path
from abreast.targets.environment import check_engine_name
from abreast.targets.locate import Locator
from abreast.targets.syntax import (
    Slowdown,
    Target,
    is_slowdown,
    parse_slowdown,
    parse_targets,
    refuse_secrets,
)
from abreast.worker.registry import is_installed, shipped_engines
from abreast.workload.build import build_workload
from abreast.workload.dataset import categories, find_dataset


@dataclass(frozen=True)
class PlannedTarget:
    target: Target
    python: Path


@dataclass(frozen=True)
class PlannedCase:
    name: str
    settings: Settings
    checkpoint: Checkpoint
    workload: Workload
    planted: Mapping[str, Slowdown] = field(default_factory=dict)  # by target, over its own
    rebuild: Callable[[WorkloadSettings], Workload] | None = None  # for a search of loads

    @property
    def output_tokens(self) -> int:
        return self.workload.output_tokens * self.settings.sampling.width

    def options_for(self, target: Target) -> dict[str, Any]:
        """Those that go to the engine."""
        options = _options(self.settings, target)
        if is_slowdown(options.get("fault")):
            del options["fault"]
        return options

    def slowdown_for(self, target: Target) -> Slowdown:
        return self.planted.get(target.name) or _slowdown(self.settings, target)


def _options(settings: Settings, target: Target) -> dict[str, Any]:
    common, own = (settings.options.get(name, {}) for name in (EVERY_ENGINE, target.engine))
    return flatten(common) | flatten(own) | target.options


def _slowdown(settings: Settings, target: Target) -> Slowdown:
    fault = _options(settings, target).get("fault")
    if is_slowdown(fault) or (fault is not None and not target.spec.has_faults):
        return parse_slowdown(fault)
    return Slowdown()


def plan_targets(suite: Suite) -> tuple[list[PlannedTarget], list[str]]:
    """The targets to run, the baseline first, and a warning for each one skipped."""
    try:
        targets, warnings = _present_targets(suite)
        locator = locator_for(suite)
        planned = [PlannedTarget(*locator.locate(target)) for target in targets]
    except BadInput as error:
        if "targets" in suite.overridden:
            raise
        raise BadInput(f"{suite.source_of('targets')}, in targets: {error}") from None
    if not planned:
        raise BadInput(f"The suite {suite.name} has no target that can run here; pass --target.")

    engines = {entry.target.engine for entry in planned}
    for case in suite.cases:
        refuse_secrets(case.settings.options)
        for entry in planned:
            _slowdown(case.settings, entry.target)
            _check_kind(entry.target, case.settings)
            if entry.target.spec.is_server:
                _check_server(entry.target, case.settings)
        for engine in case.settings.options.keys() - engines - {EVERY_ENGINE}:
            check_engine_name(engine, f"{suite.source_of(f'options.{engine}')}: options.{engine}")
    return planned, warnings + list(dict.fromkeys(locator.warnings))


def locator_for(suite: Suite) -> Locator:
    git = suite.settings.git
    repo = suite.folder_of("git.repo") / user_path(git.repo) if git.repo else Path()
    return Locator(suite.folder_of("targets"), repo, git.base_env, suite.folder_of("git.base_env"))


def _check_kind(target: Target, settings: Settings) -> None:
    if settings.kind not in target.spec.cases:
        able = (name for name, spec in shipped_engines().items() if settings.kind in spec.cases)
        raise BadInput(
            f"The engine {target.engine} cannot generate this suite's {settings.kind}; use the "
            f"suite {'image' if settings.kind == 'text' else 'throughput'}, or one of {', '.join(able)}."
        )


def _check_server(target: Target, settings: Settings) -> None:
    options = _options(settings, target)
    if not options.keys() & {"url", "command"}:
        raise BadInput(
            f"The engine {target.engine} needs a server; write {target.engine}@URL, or give it a command."
        )
    if "fault" in options or settings.workload.late_prompts:
        raise BadInput(
            f"Target {target.text}: faults and workload.late_prompts work between an engine's "
            "steps, which a server hides; leave them out."
        )


def _present_targets(suite: Suite) -> tuple[list[Target], list[str]]:
    settings = suite.settings
    may_skip = settings.skip_missing_engines and "targets" not in suite.overridden
    texts, warnings = [], []
    for target in parse_targets(settings.targets):
        optional = may_skip and target.where is None and target.engine in shipped_engines()
        if optional and not is_installed(target.engine):
            warnings.append(
                f"Skipped {target.text}, which is not installed here; to measure it, name an "
                f"environment that has it with --target {target.engine}@PATH."
            )
        else:
            texts.append(target.text)
    if warnings and settings.stand_in:
        texts.append(settings.stand_in)
    targets = parse_targets(texts)
    if len(texts) == 2 and texts[0] == f"{texts[1]},{settings.control}":
        states = zip(targets, ("off", "on"), strict=True)
        targets = [replace(target, name=f"{target.engine} {state}") for target, state in states]
    return targets, warnings


def plan_cases(suite: Suite) -> tuple[list[PlannedCase], list[str]]:
    """Each case's model and requests. Cases that ask for the same ones share them."""
    checkpoint_of, workload_of = cache(find_checkpoint), cache(build_workload)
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
    urls = [target.options.get("url") for target in targets if "command" not in target.options]
    weights = len(list(filter(None, urls))) < max(1, len(targets))
    served, warnings = None, list[str]()
    if any(urls) and "model" not in suite.settings.model_fields_set:
        served, warnings = served_checkpoint(next(filter(None, urls)), weights)
    cases = []
    for case in (own for whole in suite.cases for own in _by_category(whole, datasets)):
        wanted, rebuild = case.settings.workload, None
        if case.settings.kind == "image":
            checkpoint, workload, notes = plan_images(suite, case.settings)
        else:
            name, folder = case.settings.model, suite.folder_of("model")
            checkpoint = served or checkpoint_of(name, folder, weights)
            dataset = datasets.get(wanted.dataset)
            workload, notes = workload_of(wanted, dataset, checkpoint, allow_fewer=allow_fewer)
            rebuild = partial(_rebuilt, dataset, checkpoint)
        cases.append(PlannedCase(case.name, case.settings, checkpoint, workload, rebuild=rebuild))
        warnings += notes
    return cases, list(dict.fromkeys(warnings))


def _rebuilt(dataset: Path | None, checkpoint: Checkpoint, wanted: WorkloadSettings) -> Workload:
    return build_workload(wanted, dataset, checkpoint, allow_fewer=True)[0]


def _by_category(case: Case, datasets: Mapping[str, Path]) -> Iterator[Case]:
    workload = case.settings.workload
    if workload.category and workload.dataset not in datasets:
        raise BadInput("Random prompts have no categories; leave out workload.category.")
    if workload.category != EACH_CATEGORY:
        yield case
        return
    for category in categories(datasets[workload.dataset]):
        own = {"workload": workload.model_copy(update={"category": category})}
        name = f"{case.name},category={category}".removeprefix("default,")
        yield Case(name, case.settings.model_copy(update=own))
