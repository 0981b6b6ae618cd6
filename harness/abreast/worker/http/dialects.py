"""What to send to each kind of server, so that all do the same work on a cold prefix cache."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..engine import FEATURES, Request

_STANDARD = {"seeded", "detailed", "logprobs", "stop", "ignore_eos"}
_PENALTIES = {"presence_penalty", "frequency_penalty"}
# llama.cpp's penalties count the prompt too, and so are not those that the checks mean.
FEATURES_OF = {
    "vllm": FEATURES - {"beam_width"},
    "llamacpp": {*_STANDARD, "min_p", "bans_eos"},
    "generic": {*_STANDARD, *_PENALTIES, "n"},
}
_SALTED = 4  # tokens at the start of a prompt


def settings(request: Request, dialect: str, chat: bool) -> dict[str, Any]:
    """Every setting is spelled out, since servers have defaults of their own."""
    body: dict[str, Any] = {
        "stream": True,
        "stream_options": {"include_usage": True},
        **{name: getattr(request, name) for name in ("max_tokens", "temperature", "top_p")},
    }
    said = {
        "seed": request.sampling()["seed"],
        "stop": list(request.stop) or None,
        "n": request.n if request.n > 1 else None,
        "logprobs": request.logprobs,
        **{name: getattr(request, name) or None for name in _PENALTIES},
    }
    if dialect == "vllm":
        own = ("top_k", "min_p", "repetition_penalty", "ignore_eos", "min_tokens")
        body |= {name: getattr(request, name) for name in own} | {"return_token_ids": True}
        body |= {"stop_token_ids": list(request.stop_token_ids), "return_tokens_as_token_ids": True}
    elif dialect == "llamacpp":
        body |= {"top_k": request.top_k, "min_p": request.min_p, "repeat_penalty": 1.0}
        body["ignore_eos"] = request.ignore_eos or request.min_tokens > 0
        body["samplers"] = ["temperature", "min_p", "top_k", "top_p"]  # in vLLM's order
    else:
        said |= {"top_k": request.top_k or None, "ignore_eos": request.ignore_eos or None}
    if request.detailed and dialect != "vllm":  # the only way to learn which tokens they were
        said["logprobs"] = max(1, request.logprobs or 0)
    if chat and said["logprobs"] is not None:
        said |= {"logprobs": True, "top_logprobs": said["logprobs"]}
    return body | {name: value for name, value in said.items() if value is not None}


def salted(requests: Sequence[Request], salt: int) -> list[Request]:
    """Prompts begin otherwise in each trial. Lengths stay, and so does what they share."""
    tokens = sorted({token for request in requests[:100] for token in request.prompt[:1000]})
    starts = (request.prompt[:_SALTED] for request in requests)
    fresh = (random.Random(f"{salt} {start}").choices(tokens, k=len(start)) for start in starts)
    return [
        replace(request, prompt=start + request.prompt[_SALTED:])
        for request, start in zip(requests, fresh, strict=True)
    ]
