"""A request as vLLM's SamplingParams."""

import json
from functools import cache
from typing import Any

import msgspec
import vllm
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from ..engine import STRUCTURES, BadOption, Request, check_names


def sampling_params(request: Request) -> Any:
    """Raises UnknownName for an extra parameter that this vLLM lacks."""
    settings = request.sampling()
    lists = ("stop", "stop_token_ids", "allowed_token_ids", "bad_words", "choice")
    settings |= {name: list(settings[name]) for name in lists if name in settings}
    if biases := settings.get("logit_bias"):
        settings["logit_bias"] = dict(biases)
    if form := {own: settings.pop(name) for name, own in STRUCTURES.items() if name in settings}:
        settings["structured_outputs"] = StructuredOutputsParams(**form)
    # Not of a scored prompt, since vLLM would decode every token in its lists.
    settings["detokenize"] = (request.detailed and not request.prompt_logprobs) or bool(
        request.stop
    )
    kind = RequestOutputKind.DELTA if request.streamed else RequestOutputKind.FINAL_ONLY
    settings["output_kind"] = kind
    if extra := settings.pop("extra", None):
        settings |= _own_parameters(json.loads(extra))
    return vllm.SamplingParams(**settings)


def _own_parameters(given: dict[str, Any]) -> dict[str, Any]:
    """A table becomes the class that vLLM declares for it, as it does in vLLM's server."""
    kinds = _declared()
    check_names(given, (name for name in kinds if not name.startswith("_")), "sampling.extra.")
    return {name: _as(kinds[name], name, value) for name, value in given.items()}


@cache
def _declared() -> dict[str, Any]:
    """Resolving the types is slow, and requests are made on the clock."""
    return {each.name: each.type for each in msgspec.structs.fields(vllm.SamplingParams)}


def _as(kind: Any, name: str, value: object) -> object:
    try:
        return msgspec.convert(value, kind)
    except TypeError:  # a union that only vLLM can tell apart
        return value
    except msgspec.ValidationError as error:
        raise BadOption(f"vLLM refuses sampling.extra.{name} ({error}); change it") from error
