"""Any OpenAI-compatible server, at a URL or started from a command, in its own dialect."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..arrivals import Arrivals
from ..clock import Clock
from ..describe import UNKNOWN_CODE
from ..engine import FEATURES, BadOption, Request, Setup, Unavailable, UnknownName, check_names
from ..http import server
from ..http.completions import Tokens
from ..http.connection import Endpoint
from ..http.trial import ServerTrial
from ..registry import EngineSpec

_STANDARD = {"seeded", "detailed", "logprobs", "stop", "ignore_eos"}
_PENALTIES = {"presence_penalty", "frequency_penalty"}
# llama.cpp's penalties count the prompt too, and so are not those that the checks mean.
_FEATURES_OF = {
    "vllm": FEATURES - {"beam_width"},
    "llamacpp": {*_STANDARD, "min_p", "bans_eos"},
    "generic": {*_STANDARD, *_PENALTIES, "n"},
}
_SALTED = 4  # tokens at the start of a prompt


SPEC = EngineSpec(adapter="OpenAiEngine", package="httptools", is_server=True, cases=("text",))
_CHOICES = {
    "endpoint": ("completions", "chat"),
    "prompts": ("ids", "text"),
    "dialect": tuple(_FEATURES_OF),
    "dtype": ("float32", "float16", "bfloat16"),
}


class OpenAiEngine:
    """It runs a whole trial itself: a server takes no steps at our bidding."""

    package = "httptools"
    device = "server"
    identity = UNKNOWN_CODE

    def __init__(self, options: dict[str, Any]) -> None:
        check_names(options, ("url", "command", "model", "body", "turns", *_CHOICES))
        for name, valid in _CHOICES.items():
            if options.get(name, valid[0]) not in valid:
                raise UnknownName(name, str(options[name]), valid)
        if not isinstance(options.get("body", {}), dict):
            raise BadOption("body is a table; write it like body.priority=1")
        # Only the user knows that pausing the command's process group pauses all of its work.
        self.can_step = options.get("turns") is True
        if self.can_step and "command" not in options:
            raise BadOption("only a server that abreast starts can take turns; give it a command")
        self._options = options

    def start(self, setup: Setup) -> dict[str, Any]:
        options = self._options
        if "command" in options:
            self._address = server.start(options["command"], options.get("url"), setup.model)
        else:
            self._address = server.Address.of(options["url"])
        listed = [*server.served_models(self._address), {"id": setup.model_name}]
        model = next((m for m in listed[:-1] if m["id"] == setup.model_name), listed[0])
        owner = str(model.get("owned_by"))
        chat = self._address.chat or options.get("endpoint") == "chat"
        self._settings = {
            "model": model["id"],
            "dialect": owner if owner in _FEATURES_OF else "generic",
            "prompts": "text" if chat else "ids",
            **options,
            "endpoint": "chat" if chat else "completions",
        }
        dialect = self._settings["dialect"]
        self.features, self.context = {*_FEATURES_OF[dialect], "messages"}, _context(model)
        if chat or self._settings["prompts"] == "text":  # it would answer other ids than we judge
            self.features.add("retokenizes")
        self._salts = random.Random(setup.nonce)
        self._salt = self._salts.getrandbits(48)
        # vLLM takes a salt beside the prompt, and llama.cpp can do without its cache.
        self._alters_prompts = dialect == "generic" or (dialect != "vllm" and setup.prefix_caching)
        self._tokens = Tokens(setup.model)
        return self._settings

    def reset(self, keep_prefix_cache: bool) -> None:
        if not keep_prefix_cache:
            self._salt = self._salts.getrandbits(48)

    def run_trial(
        self,
        requests: Sequence[Request],
        arrivals: Arrivals,
        timeout_s: float,
        start_clock: Callable[[], Clock],
        progress: Callable[[int], None],
    ) -> dict[str, Any]:
        altered = self._alters_prompts and not requests[0].detailed
        sent = _salted(requests, self._salt) if altered else requests
        bodies = {request.id: self._body(request) for request in sent}
        path = "/chat/completions" if self._is_chat(requests[0]) else "/completions"
        trial = ServerTrial(requests, arrivals, self._tokens)
        # llama.cpp closes some connections unannounced, and gives each idle one a thread.
        endpoint = Endpoint(self._address.base + path, self._settings["dialect"] != "llamacpp")
        answer = trial.run(endpoint, bodies, timeout_s, start_clock, progress)
        if answer["failure_details"] and not answer["fatal"]:
            try:
                server.served_models(self._address)
            except Unavailable:
                answer["fatal"] = "went down before the trial's end; see the server's log"
        return answer | {"salt": self._salt if altered else None}

    def _is_chat(self, request: Request) -> bool:
        return bool(self._settings["endpoint"] == "chat" or request.messages)

    def _body(self, request: Request) -> bytes:
        settings, chat = self._settings, self._is_chat(request)
        body = {"model": settings["model"]} | _sampling_fields(request, settings["dialect"], chat)
        if chat:
            turns = request.messages or [("user", self._tokens.text(request.prompt))]
            body["messages"] = [{"role": role, "content": content} for role, content in turns]
        else:
            as_text = settings["prompts"] == "text"
            body["prompt"] = self._tokens.text(request.prompt) if as_text else request.prompt
        if settings["dialect"] == "vllm":
            body["cache_salt"] = f"abreast-{self._salt}"
        elif settings["dialect"] == "llamacpp":
            body["cache_prompt"] = self._alters_prompts and not request.detailed
        body |= settings.get("body", {})
        return json.dumps({name: value for name, value in body.items() if value != "omit"}).encode()


def _context(model: dict[str, Any]) -> int | None:
    length = model.get("max_model_len")  # as vLLM and SGLang list it
    return length if isinstance(length, int) else None


def _sampling_fields(request: Request, dialect: str, chat: bool) -> dict[str, Any]:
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
        extensions = ("top_k", "min_p", "repetition_penalty", "ignore_eos", "min_tokens")
        body |= {name: getattr(request, name) for name in extensions} | {"return_token_ids": True}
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


def _salted(requests: Sequence[Request], salt: int) -> list[Request]:
    """Prompts begin otherwise in each trial. Lengths stay, and so does what they share."""
    tokens = sorted({token for request in requests[:100] for token in request.prompt[:1000]})
    starts = (request.prompt[:_SALTED] for request in requests)
    fresh = (random.Random(f"{salt} {start}").choices(tokens, k=len(start)) for start in starts)
    return [
        replace(request, prompt=start + request.prompt[_SALTED:])
        for request, start in zip(requests, fresh, strict=True)
    ]
