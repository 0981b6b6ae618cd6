"""A regression as a script for vLLM's own `LLM`, for its server, or for one of its parsers."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from abreast.errors import Unsupported
from abreast.plan.architectures import is_seeded
from abreast.reproduction.regression import Regression, Shown
from abreast.reproduction.source import Source, rendered
from abreast.reproduction.weights import Weights, weights_of
from abreast.system.dotted import flatten, nest
from abreast.system.sealing import opened
from abreast.targets.handle import Start
from abreast.worker.engine import STRUCTURES, Request, Setup
from abreast.worker.http.address import Address
from abreast.worker.http.bodies import Bodies
from abreast.worker.http.client import CLIENT_OPTIONS
from abreast.worker.http.completions import Tokens
from abreast.worker.http.dialects import Vllm
from abreast.worker.http.flags import as_flags
from abreast.worker.images import as_openai
from abreast.worker.parsing import Parse
from abreast.worker.twins import DRAFTER
from abreast.worker.vllm.defaults import defaults, server_defaults

Options = dict[str, Any]
# The settings that take a tokenizer.
_OF_TEXT = {"stop", "bad_words", "messages", "beam_width", *STRUCTURES}
_NOT_PASSED = {"id", "prompt", "seed", "seeded", "streamed", "detailed", "messages", "image_chat"}


def script(found: Regression, start: Start, device: str) -> Source:
    """Returns one that starts what `start` does. Raises Unsupported."""
    options = nest(flatten(start.options) | flatten(found.options))
    if opened(options) != options:
        raise Unsupported("the engine's options hold a secret")
    if is_seeded(found.case.checkpoint) or "fault" in options or "lookahead" in str(options):
        raise Unsupported("its engine takes a part of abreast to start")
    if found.shows == "peak_memory_mib" and device != "cpu":
        raise Unsupported("scripts do not weigh a GPU's memory")
    variables = {**start.target.spec.variables, **options.pop("env", {})}
    is_served, needs = start.target.spec.is_server, {n for r in found.requests for n in r.needs()}
    needs_files = is_served or bool(start.setup.kind or needs & {"image_chat", "messages"})
    weights = weights_of(found.case, needs_files, needs_text=bool(needs & _OF_TEXT))
    setup = replace(found.sized(start.setup), loras=weights.loras)
    chosen = (server_defaults if is_served else defaults)(setup, device, options)
    options = chosen | weights.options | _with_drafter(options, found, weights)
    write: Callable[..., tuple[str, Options]] = _served if is_served else _offline
    template, terms = write(found, weights, setup, options)
    return rendered(
        template,
        found.title,
        weights.copies,
        variables={name: str(value) for name, value in variables.items()},
        shows=found.shows,
        weights=weights,
        at_once=found.at_once or len(found.requests),
        tolerance=2e-4 if options.get("dtype") == "float32" else 0.1,
        **terms,
    )


def parser_script(title: str, parse: Parse, shows: Shown) -> Source:
    """Returns one that loads no model."""
    return rendered("parser", title, shows=shows, variables={}, weights=None, tolerance=0, **parse)


def _with_drafter(options: Options, found: Regression, weights: Weights) -> Options:
    options = dict(options)
    if config := options.pop("speculative_config", None):  # a check may have switched it off
        is_own = (
            config.get("model") == DRAFTER and (found.case.checkpoint.folder / DRAFTER).is_dir()
        )
        own = {"model": f"{weights.model}/{DRAFTER}"} if is_own else {}
        options["speculative_config"] = config | own
    return options


def _served(
    found: Regression, weights: Weights, setup: Setup, flags: Options
) -> tuple[str, Options]:
    requests = found.public_requests()
    if any(each.unread_tokens or (each.logged and each.logged.cancel_us) for each in requests):
        raise Unsupported("scripts abort no request to a server")
    ours = {name: flags.pop(name) for name in CLIENT_OPTIONS if name in flags}
    settings = {"model": weights.model, "endpoint": "completions", "prompts": "ids"} | ours
    dialect = Vllm(Address(""), setup)
    bodies = Bodies(settings, dialect, Tokens(setup.model), [lora.name for lora in setup.loras])
    body_of = bodies.of(requests, salt=0)
    sent = [(Address("/v1").url(bodies.path(each)), json.loads(body_of(each))) for each in requests]
    for _, body in sent:
        body.pop("cache_salt", None)  # the script empties the caches
    return "server", {"flags": as_flags(flags), "requests": sent}


def _offline(found: Regression, _: Weights, setup: Setup, options: Options) -> tuple[str, Options]:
    if setup.kind:  # each kind has a template of its name
        payloads = [asdict(each.payload) for each in found.public_requests() if each.payload]
        return setup.kind, {"options": options, "payloads": payloads}
    requests = found.requests
    is_chat = any(each.messages or each.image_chat for each in requests)
    is_sampled = found.spells_prompts and any(each.temperature for each in requests)
    return "engine", {
        "options": options,
        "chats": list(map(_chat, found.public_requests())) if is_chat else None,
        "prompts": [list(each.prompt) for each in requests] if found.spells_prompts else None,
        "shapes": found.shapes(),
        "vocabulary": found.case.checkpoint.vocab_size,
        "settings": list(map(_settings, requests)),
        "seeds": [each.seed for each in requests] if is_sampled else None,
        "needs": {name for each in requests for name in each.needs()},
        "backlog": found.backlog,
    }


def _chat(request: Request) -> list[dict[str, Any]]:
    if request.image_chat:
        return as_openai(request.image_chat, salt=0)
    if not request.messages:
        raise Unsupported("some of its requests are conversations, and some are not")
    return [{"role": role, "content": content} for role, content in request.messages]


def _settings(request: Request) -> dict[str, Any]:
    """Returns the arguments of SamplingParams, with `seed` only as whether it has one."""
    given = {name: value for name, value in request.changed().items() if name not in _NOT_PASSED}
    given = {name: list(v) if isinstance(v, tuple) else v for name, v in given.items()}
    given |= json.loads(given.pop("extra", "{}"))
    if biases := given.get("logit_bias"):
        given["logit_bias"] = dict(biases)
    if form := {own: given.pop(name) for name, own in STRUCTURES.items() if name in given}:
        given["structured_outputs"] = form
    own = {"temperature": request.temperature, "ignore_eos": request.ignore_eos}
    return own | ({"seed": True} if request.seeded and request.temperature else {}) | given
