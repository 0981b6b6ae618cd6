"""From a suite to its cases, each with its model and its requests."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, ModelUnfit
from abreast.images.plan import image_checkpoint, image_workload
from abreast.model.checkpoint import Checkpoint, find_checkpoint, quantisation_of, served_checkpoint
from abreast.model.thin import thin_checkpoint
from abreast.model.tokenizer import Tokenizer, Vocabulary
from abreast.plan.targets import options_of, own_model, slowdown_of
from abreast.results.records import Workload
from abreast.suite.load import Suite, load_suite
from abreast.suite.matrix import Case
from abreast.suite.settings import EACH_CATEGORY, Settings, WorkloadSettings
from abreast.system import machine
from abreast.system.paths import user_path
from abreast.targets.syntax import Slowdown, Target, is_slowdown, parse_targets
from abreast.workload.build import build_workload
from abreast.workload.dataset import categories, find_dataset
from abreast.workload.traces import Trace

_QUANTISING = ("quantization", "kv_cache_dtype")  # as vLLM names them
_UNQUANTISED = (None, False, "auto")
_DUMMY = (
    "With load_format=dummy the weights are random, so no reference model can judge the outputs, "
    "and drafts and experts do not behave as with real ones."
)


@dataclass(frozen=True)
class PlannedCase:
    """A case that is ready to run."""

    name: str
    settings: Settings
    checkpoint: Checkpoint
    workload: Workload
    planted: Mapping[str, Slowdown] = field(default_factory=dict)  # by target, over its own
    rebuild: Callable[[WorkloadSettings], Workload] | None = None  # for a search of loads
    copies: Mapping[str, Checkpoint] = field(default_factory=dict)  # by a target's `model`

    @property
    def output_tokens(self) -> int:
        """The number that one trial generates."""
        return self.workload.output_tokens * self.settings.sampling.width

    def tokens_at_once(self, most_sequences: int | None) -> int:
        """Returns the most that a KV cache could be asked to hold."""
        width, concurrency = self.settings.sampling.width, self.settings.workload.concurrency
        lengths = sorted(
            (len(r.prompt) + r.max_tokens for r in self.workload.requests), reverse=True
        )
        return sum([n for n in lengths[:concurrency] for _ in range(width)][:most_sequences])

    def options_for(self, target: Target) -> dict[str, Any]:
        """Returns those that go to the engine."""
        options = options_of(self.settings, target)
        if is_slowdown(options.get("fault")):
            del options["fault"]
        options.pop("revision", None)  # the model has been fetched at it
        return (
            options if target.spec.is_server else {k: v for k, v in options.items() if k != "model"}
        )

    def seen_by(self, target: Target) -> "PlannedCase":
        """Returns it with the target's own weights, if it has any."""
        copy = self.copies.get(own_model(self.settings, target) or "")
        return replace(self, checkpoint=copy) if copy and copy != self.checkpoint else self

    def quantisation(self, target: Target) -> str | None:
        """Returns what the user asked of a target that costs it more than rounding, if anything."""
        options = self.options_for(target)
        asked = [f"{k}={options[k]}" for k in _QUANTISING if options.get(k) not in _UNQUANTISED]
        if method := quantisation_of(self.seen_by(target).checkpoint):
            asked.append(f"{method} weights")
        return " and ".join(asked or ["checks.quantised"] * self.settings.checks.quantised) or None

    def why_unlike(self, targets: Sequence[Target]) -> str | None:
        """Returns why these targets' outputs may differ by more than rounding, if they may."""
        if self.settings.checks.exact:
            return None
        if len({self.seen_by(target).checkpoint.folder for target in targets}) > 1:
            return "the sides have other weights"
        if not Vocabulary(self.checkpoint).has_text:  # so there is no text to compare quality on
            return None
        asked = next(filter(None, map(self.quantisation, targets)), None)
        return asked and f"a side runs with {asked}"

    @property
    def wants_prefix_cache(self) -> bool:
        """Whether the cache is part of what is measured."""
        return self.workload.shares_prefixes or not self.settings.measure.reset_prefix_cache

    def slowdown_for(self, target: Target) -> Slowdown:
        """Returns the slowdown to plant in this target."""
        return self.planted.get(target.name) or slowdown_of(self.settings, target)


def plan_cases(
    suite: Suite, workload: Workload | None = None
) -> tuple[list[PlannedCase], list[str]]:
    """Returns the cases and any warnings. A stored `workload` takes the place of the suite's."""
    checkpoint_of, workload_of = cache(find_checkpoint), cache(build_workload)
    thin_twin_of, checked_copy = cache(thin_checkpoint), cache(_check_copy)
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
    weights = _needs_weights(suite.settings, targets)
    served, warnings = None, list[str]()
    if any(urls) and "model" not in suite.settings.model_fields_set:
        served, warnings = served_checkpoint(next(filter(None, urls)), weights)
    cases = []
    for case in (part for whole in suite.cases for part in _by_category(whole, datasets)):
        wanted, rebuild = case.settings.workload, None
        if case.settings.kind == "image":
            checkpoint, notes = image_checkpoint(suite, case.settings)
            requests, copies = workload or image_workload(case.settings, checkpoint), {}
            if not suite.has_scenarios and any(own_model(case.settings, t) for t in targets):
                raise BadInput("Only a text model can be a target's own; leave out model=.")
        else:
            name, folder = case.settings.model, suite.folder_of("model")
            wants = _needs_weights(case.settings, targets), _revision(case.settings, targets)
            named = [own_model(case.settings, target) for target in targets]
            copies = {n: checkpoint_of(n, suite.folder_of("targets")) for n in filter(None, named)}
            if named and all(named) and "model" not in suite.overridden:
                checkpoint = copies[str(named[0])]
            else:
                checkpoint = served or checkpoint_of(name, folder, *wants)
            for copy in copies.values():
                checked_copy(copy, checkpoint)
            copies = {} if case.settings.thin_model else copies
            checkpoint = thin_twin_of(checkpoint) if case.settings.thin_model else checkpoint
            dataset = datasets.get(wanted.dataset)
            build = partial(workload_of, wanted, dataset, checkpoint, allow_fewer=allow_fewer)
            requests, notes = (workload, []) if workload else build()
            rebuild = partial(_rebuilt, dataset, checkpoint)
        settings = case.settings
        is_dummy = any(_is_dummy(settings, target) for target in targets)
        # The reference knows no grammar.
        if settings.checks.reference and (is_dummy or settings.sampling.json_schema):
            settings = settings.model_copy(
                update={"checks": settings.checks.model_copy(update={"reference": False})}
            )
            warnings += [_DUMMY] * is_dummy
        cases.append(PlannedCase(case.name, settings, checkpoint, requests, {}, rebuild, copies))
        warnings += [] if suite.has_scenarios and settings.kind == "image" else notes
    return cases, list(dict.fromkeys(warnings))


def _check_copy(copy: Checkpoint, original: Checkpoint) -> None:
    ours, theirs = (Tokenizer(each).tokens() for each in (original, copy))
    if copy.vocab_size != original.vocab_size or (ours and theirs and ours != theirs):
        raise ModelUnfit(
            f"the model {copy.name} has another vocabulary than {original.name}, so they cannot "
            "be given the same tokens; name its original with --model."
        )


def _needs_weights(settings: Settings, targets: Sequence[Target]) -> bool:
    def loads_them(target: Target) -> bool:
        is_remote = target.options.get("url") and "command" not in target.options
        return not (is_remote or _is_dummy(settings, target))

    return not targets or any(map(loads_them, targets))


def _is_dummy(settings: Settings, target: Target) -> bool:
    return options_of(settings, target).get("load_format") == "dummy"


def _revision(settings: Settings, targets: Sequence[Target]) -> str | None:
    """vLLM's option of that name is read too, since engines are only given a folder."""
    given = (options_of(settings, target).get("revision") for target in targets)
    revisions = sorted({str(each) for each in (settings.revision, *given) if each})
    if len(revisions) > 1:
        raise BadInput(
            f"All targets run one model, and {' and '.join(revisions)} are two revisions; "
            "pass one, with --revision."
        )
    return next(iter(revisions), None)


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
        change = {"workload": workload.model_copy(update={"category": category})}
        name = f"{case.name},category={category}".removeprefix("default,")
        yield Case(name, case.settings.model_copy(update=change))


# A trace brings its own load and lengths.
_OF_A_TRACE = ("workload.concurrency", "workload.output_len", "workload.request_rate")


def read_suite(name: str, overrides: Mapping[str, Any], *, compare: bool = False) -> Suite:
    """Loads a suite as it applies on this machine, with the user's settings laid over it."""
    dataset, dropped = overrides.get("workload.dataset"), {}
    if isinstance(dataset, str) and _is_trace(user_path(dataset)):
        dropped = dict.fromkeys(key for key in _OF_A_TRACE if f"matrix.{key}" not in overrides)
    return load_suite(name, dropped | dict(overrides), cuda=bool(machine.gpus()), compare=compare)


def _is_trace(path: Path) -> bool:
    return path.is_file() and Trace(path).format is not None
