"""Which targets a suite has here, and where each of them lives."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.kinds import KINDS, kind_of
from abreast.model.twins.names import twin_named
from abreast.suite.load import Suite
from abreast.suite.settings import EVERY_ENGINE, MeasureSettings, Settings
from abreast.system import machine
from abreast.system.dotted import flatten
from abreast.system.paths import user_path
from abreast.targets.handle import Limits
from abreast.targets.locate import Locator, check_engine_name
from abreast.targets.serve_args import as_named, read_serve_args
from abreast.targets.syntax import (
    Slowdown,
    Target,
    is_slowdown,
    parse_slowdown,
    parse_targets,
)
from abreast.worker.registry import is_installed, shipped_engines

# abreast asks a server of its own over plain HTTP, on a free port of loopback.
_OF_ITS_ADDRESS = re.compile(r"host|port|uds|ssl_.*|root_path|api_prefix|api_key(_file)?")
# These describe the user's model, and would not fit a stand-in for it.
_OF_THE_MODEL = re.compile(
    r"(revision|max_model_len|context_length|quantization|load_format|hf_overrides|speculative"
    r"|enable_lora|lora|model_draft|-md$|tp_size|\w*_parallel|\w*moe_)"
)


def plan_targets(suite: Suite, logs: Path | None = None) -> tuple[list[Target], list[str]]:
    """Returns the located targets, the baseline first, and any warnings. Raises BadInput."""
    _check_serve_args(suite)
    try:
        targets, warnings = _present_targets(suite)
        locator = locator_for(suite, logs)
        planned = locator.locate(targets)
    except BadInput as error:
        if "targets" in suite.overridden:
            raise
        raise BadInput(f"{suite.source_of('targets')}, in targets: {error}") from None
    if not planned:
        raise BadInput(f"The suite {suite.name} has no target that can run here; pass --target.")

    engines = {target.engine for target in planned}
    for case in suite.cases:
        for target in planned:
            slowdown_of(case.settings, target)
            if case.is_main:  # or the gate decides what its lack means
                _check_kind(target, case.settings)
            if not target.can.steps_when_told:
                _check_server(target, case.settings)
        for engine in case.settings.options.keys() - engines - {EVERY_ENGINE}:
            check_engine_name(engine, f"{suite.source_of(f'options.{engine}')}: options.{engine}")
    warnings += [*suite.notices, *_ignored_flags(suite.settings, planned)]
    return planned, warnings + list(dict.fromkeys(locator.warnings))


def locator_for(suite: Suite, logs: Path | None = None) -> Locator:
    """Returns one that reads each path against the folder of whatever named it."""
    git = suite.settings.git
    repo = suite.folder_of("git.repo") / user_path(git.repo) if git.repo else Path()
    base_folder = suite.folder_of("git.base_env")
    return Locator(suite.folder_of("targets"), repo, git.base_env, base_folder, git.build, logs)


def _check_kind(target: Target, settings: Settings) -> None:
    kind = kind_of(settings)
    if own_model(settings, target) and not kind.takes_own_weights:
        raise BadInput("Only a text model can be a target's own; leave out model=.")
    if kind.name not in target.can.kinds:
        able = (name for name, spec in shipped_engines().items() if kind.name in spec.cases)
        raise BadInput(
            f"The engine {target.engine} cannot generate this suite's {kind.answers}; use the "
            f"suite {KINDS[target.spec.cases[0]].suite}, or one of {', '.join(able)}."
        )


def _check_server(target: Target, settings: Settings) -> None:
    options = options_of(settings, target)
    if target.spec.takes_url and not options.keys() & {"url", "command"}:
        raise BadInput(
            f"Target {target.text} needs a server; write its URL after @, or give it a command."
        )
    if "fault" in options:
        raise BadInput(
            f"Target {target.text}: faults are planted between an engine's steps, which a server "
            "hides; leave that out."
        )
    if settings.workload.backlog:
        raise BadInput(
            f"Target {target.text}: a backlog is queued off the clock, which a server does not "
            "allow; send thousands of requests with --num-prompts."
        )
    if sources := options.keys() & {"-hf", "-hfr", "hf_repo", "-mu", "model_url"}:
        raise BadInput(
            f"Target {target.text}: with {min(sources)}, the model is not known before the server "
            "starts; download the file, and name it with -m or model=."
        )


def _check_serve_args(suite: Suite) -> None:
    if not (line := suite.settings.serve_args):
        return
    servers = [each for each in parse_targets(suite.settings.targets) if each.spec.command]
    if not servers:
        able = ", ".join(name for name, spec in shipped_engines().items() if spec.command)
        raise BadInput(f"No target takes serve arguments; name one of {able} as a target.")
    for target in servers:
        read_serve_args(line, target.spec)  # for what it refuses


def _ignored_flags(settings: Settings, targets: Sequence[Target]) -> Iterator[str]:
    given = (name for each in targets if each.spec.command for name in _flags(settings, each))
    if names := dict.fromkeys(filter(_OF_ITS_ADDRESS.fullmatch, given)):
        yield f"Left unused, since each server gets a free port on loopback: {', '.join(names)}."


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


def options_of(settings: Settings, target: Target) -> dict[str, Any]:
    """Returns the suite's options for this engine, under the target's own."""
    tables = (settings.options.get(n, {}) for n in (EVERY_ENGINE, target.spec.like, target.engine))
    options = {key: value for table in tables for key, value in flatten(table).items()}
    if not settings.thin_model and (twin := twin_named(settings.model)):
        options |= twin.options_for(target.spec.like or target.engine)
    if not target.spec.command:
        return options | target.options
    own = _flags(settings, target).items()
    fitting = {k: v for k, v in own if not (settings.has_stand_in and _OF_THE_MODEL.match(k))}
    options = as_named(options, target.spec) | fitting
    return {name: value for name, value in options.items() if not _OF_ITS_ADDRESS.fullmatch(name)}


def _flags(settings: Settings, server: Target) -> dict[str, Any]:
    return read_serve_args(settings.serve_args, server.spec) | server.options


def own_model(settings: Settings, target: Target) -> str | None:
    """Returns the weights that a target has for itself. At a URL, `model` is only a name."""
    name = None if target.spec.takes_url else options_of(settings, target).get("model")
    return None if name is None else str(name)


def slowdown_of(settings: Settings, target: Target) -> Slowdown:
    """Returns the slowdown to plant, if any. Raises BadInput for a fault that nothing takes."""
    fault = options_of(settings, target).get("fault")
    if is_slowdown(fault) or (fault is not None and not target.spec.has_faults):
        return parse_slowdown(fault)
    return Slowdown()


def limits_of(measure: MeasureSettings) -> Limits:
    """Returns the limits of a worker that is started now."""
    memory = measure.memory_limit or int(0.9 * machine.available_memory())
    return Limits(measure.start_timeout, measure.timeout, memory)
