"""A regression as a script for vLLM's own `LLM`."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from pprint import pformat
from typing import Any

import jinja2

from abreast.errors import Unsupported
from abreast.model.checkpoint import read_json
from abreast.model.twins.names import twin_named
from abreast.plan.architectures import is_seeded
from abreast.reproduction.regression import Regression
from abreast.results.findings import Probe
from abreast.system.dotted import flatten, nest
from abreast.system.sealing import opened
from abreast.system.text import printable
from abreast.targets.handle import Start
from abreast.worker.engine import STRUCTURES
from abreast.worker.twins import DRAFTER, MARK
from abreast.worker.vllm.defaults import defaults

_OF_TEXT = {"stop", "bad_words", *STRUCTURES}  # the settings that take a tokenizer
_OURS = {"seeded", "prompt", "streamed", "seed", "max_tokens"}
_NOT_ASKED = {"messages", "chat_messages", "tool", "lora", "image_chat", "payload"}
_NOT_CONFIGURED = (MARK, "transformers_version", "dtype", "torch_dtype")


def script(found: Regression, start: Start, device: str) -> tuple[str, Callable[[Path], object]]:
    """Returns its text, and what fills the folder of its model. Raises Unsupported."""
    case, setup = found.case, start.setup
    if names := _NOT_ASKED & {name for probe in found.probes for name in probe.needs()}:
        raise Unsupported(f"scripts do not ask for {min(names)}")
    options = nest(flatten(start.options) | flatten(found.options))
    if opened(options) != options:
        raise Unsupported("the engine's options hold a secret")
    if is_seeded(case.checkpoint) or "fault" in options or "lookahead" in str(options):
        raise Unsupported("its engine takes a part of abreast to start")
    longest = max(found.longest_request, *(len(p.prompt) + p.max_tokens for p in found.probes))
    total = sum((len(probe.prompt) + probe.max_tokens) * probe.width for probe in found.probes)
    count, total = sum(probe.width for probe in found.probes), max(longest, total)
    setup = replace(setup, num_requests=count, longest_request=longest, total_tokens=total)
    variables = {**start.target.spec.variables, **options.pop("env", {})}
    options = {k: v for k, v in options.items() if k != "speculative_config" or v}
    model, options = _model(found, defaults(setup, device, options) | options)
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["python"] = _python
    text = environment.from_string(Path(__file__).with_suffix(".py.jinja").read_text()).render(
        title=printable(found.title),
        variables={name: str(value) for name, value in variables.items()},
        options=options,
        prompts=[list(probe.prompt) for probe in found.probes] if found.spells_prompts else None,
        shapes=_runs(found.shapes()),
        settings=_runs(list(map(_settings, found.probes))),
        seeds=[probe.seed for probe in found.probes] if _has_own_seeds(found) else None,
        vocabulary=case.checkpoint.vocab_size,
        at_once=case.settings.workload.concurrency or len(found.probes),
        is_timed=found.is_timed,
        is_search=any(probe.beam_width for probe in found.probes),
        tolerance=1e-3 if options["dtype"] == "float32" else 0.1,
        has_drafter=(case.checkpoint.folder / DRAFTER).is_dir(),
        **model,
    )
    copies = not ("config" in model or "name" in model)
    folder = case.checkpoint.folder
    return text, lambda to: copies and shutil.copytree(folder, to, dirs_exist_ok=True)


def _model(found: Regression, options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the `name` of a model, or the `config` of a twin, and the options for it.

    It has neither if it takes more to make than a configuration, and is then copied.
    """
    settings, model = found.case.settings, found.case.checkpoint
    twin, files = twin_named(model.name), {file.name for file in model.folder.iterdir()}
    if not (twin or settings.thin_model or model.name == "tiny"):
        pinned = {"revision": model.revision} if model.revision else {}
        return {"name": model.name}, options | pinned
    config = read_json(model.folder / "config.json")
    config = {key: value for key, value in config.items() if key not in _NOT_CONFIGURED}
    if settings.thin_model and settings.model != "tiny" and not twin_named(settings.model):
        return {"config": config, "is_cyclic": True}, options | {"tokenizer": settings.model}
    reads_text = any(probe.needs() & _OF_TEXT for probe in found.probes)
    is_plain = not any((model.folder / name).is_dir() for name in files)
    if twin and is_plain and not reads_text:
        return {"config": config}, options | {"skip_tokenizer_init": True}
    return {}, options


def _settings(probe: Probe) -> dict[str, Any]:
    """Returns the arguments of SamplingParams, with `seed` only as whether it has one."""
    given = {name: value for name, value in probe.changed().items() if name not in _OURS}
    given = {name: list(v) if isinstance(v, tuple) else v for name, v in given.items()}
    given |= json.loads(given.pop("extra", "{}"))
    if biases := given.get("logit_bias"):
        given["logit_bias"] = dict(biases)
    if form := {own: given.pop(name) for name, own in STRUCTURES.items() if name in given}:
        given["structured_outputs"] = form
    own = {"temperature": probe.temperature, "ignore_eos": probe.ignore_eos}
    own |= {"seed": True} if probe.seeded and probe.temperature else {}
    return {"max_tokens": probe.max_tokens} | own | given


def _has_own_seeds(found: Regression) -> bool:
    return found.spells_prompts and any(probe.temperature for probe in found.probes)


def _runs(values: list[Any]) -> list[tuple[int, Any]]:
    """Returns each value with the number of times that it comes in a row."""
    return [(len(list(run)), value) for value, run in groupby(values)]


def _python(value: object) -> str:
    """Returns a literal whose lines are filled, where pprint would give each key its own."""
    lines = [""]
    for part in pformat(value, width=96, compact=True, sort_dicts=False).splitlines():
        if lines[-1] and len(lines[-1]) + len(part.strip()) > 88:
            lines.append("")
        lines[-1] += f" {part.strip()}" if lines[-1] else part.strip()
    return "\n    ".join(lines)
