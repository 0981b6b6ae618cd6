"""How each kind of server is asked, and what it tells of itself.

A field is sent only if the server would otherwise use another value.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from ..engine import (
    ANY_OBJECT,
    FEATURES,
    LOGGED,
    STEERING,
    STRUCTURES,
    TOOL_NAME,
    BadOption,
    Request,
    Setup,
    Unsupported,
)
from .address import Address
from .metrics import read_metrics

_PENALTIES = ("presence_penalty", "frequency_penalty")
_FILTERS = ("top_p", "top_k", "min_p")
_NEUTRAL = Request(id=0, prompt=[], max_tokens=0, temperature=1.0, ignore_eos=False)
_COMMON = frozenset(
    {"seeded", "detailed", "stop", "json_schema", "messages", "chat_messages", "chat", "extra"}
    | {LOGGED}
)
# The fields of a request that only vLLM is known to read.
_VLLMS_OWN = frozenset(
    {"bad_words", "allowed_token_ids", "structured_outputs", "use_beam_search", "prompt_logprobs"}
    | {"truncate_prompt_tokens", "vllm_xargs", "kv_transfer_params"}
)
_NOT_OPENAIS = _VLLMS_OWN | {"priority", "cache_salt", "repetition_penalty", "stop_token_ids"}
_GAUGES = {  # of vLLM's, each with our name and its scale
    "vllm:num_requests_running": ("held_requests", 1),
    "vllm:num_requests_waiting": ("held_requests", 1),
    "vllm:kv_cache_usage_perc": ("held_cache_ppm", 1e6),
}

Fields = dict[str, Any]


class Dialect:
    """OpenAI's own, with the two extensions that most servers take."""

    name = "generic"
    features = _COMMON | {*_PENALTIES, "n", "logprobs", "ignore_eos", "tool", "logit_bias"}
    settings: tuple[str, ...] = ("temperature", "top_p", "top_k", *_PENALTIES, "n", "ignore_eos")
    ignores: frozenset[str] = frozenset()  # fields of a log that change the work, but not here
    takes_ids = True  # as a prompt
    knows_its_models = False  # it refuses any that it does not list
    keeps_alive = True
    metrics: ClassVar[Mapping[str, str]] = {}  # our counter for each of its own

    def __init__(self, address: Address, setup: Setup) -> None:
        self._address = address
        self.defaults = vars(_NEUTRAL).copy()  # of the server
        self.alters_prompts = True  # since nothing else keeps its prefix cache cold

    def fields(self, request: Request, chat: bool, salt: int) -> Fields:
        """Returns all of a body but the model and the prompt."""
        names = [name for name in self.settings if request.temperature or name not in _FILTERS]
        fields = {n: getattr(request, n) for n in names if getattr(request, n) != self.defaults[n]}
        asked = request.sampling()
        fields |= {"max_tokens": asked["max_tokens"], "seed": asked["seed"]}
        if request.streamed and not request.prompt_logprobs:
            fields |= {"stream": True, "stream_options": {"include_usage": True}}
        fields["stop"] = list(request.stop) or None
        if (listed := self._logprobs(request, chat)) is not None:
            fields |= {"logprobs": True, "top_logprobs": listed} if chat else {"logprobs": listed}
        fields["logit_bias"] = {str(token): bias for token, bias in request.logit_bias} or None
        if request.json_schema == ANY_OBJECT:
            fields["response_format"] = {"type": "json_object"}
        elif request.json_schema:
            schema = {"name": "answer", "schema": json.loads(request.json_schema)}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.tool:
            # Only a strict function has its arguments held to the schema.
            function = {"name": TOOL_NAME, "parameters": json.loads(request.tool), "strict": True}
            fields["tools"] = [{"type": "function", "function": function}]
            fields["tool_choice"] = "required"
        fields |= self._extensions(request, chat, salt) | json.loads(request.extra or "{}")
        return {name: value for name, value in fields.items() if value is not None}

    def facts(self) -> Fields:
        """Returns what it tells of its `version`, `kv_capacity_tokens`, `block_size`, `context`."""
        return {}

    def counters(self) -> Counter[str]:
        """Returns its counts since it started."""
        counts = Counter[str]()
        for sample in read_metrics(self._address, self.metrics):
            name = self.metrics[sample.name]
            place = int(sample.labels.get("position", 0)) + 1
            counts[name.format(place)] += int(sample.value)
        return counts

    def held(self) -> dict[str, int]:
        """Returns its `held_requests` and `held_cache_ppm`, if it tells them."""
        return {}

    def _logprobs(self, request: Request, chat: bool) -> int | None:
        """They are the surest way to learn which tokens it gave."""
        return max(1, request.logprobs or 0) if request.detailed else request.logprobs

    def _extensions(self, request: Request, chat: bool, salt: int) -> Fields:
        return {}


class Vllm(Dialect):
    name = "vllm"
    features = Dialect.features | FEATURES - {"beam_width"} | {"prompt_logprobs", "streamed"}
    features |= {*STEERING, *STRUCTURES, "lora", "image_chat", "unread_tokens"}
    settings = (*Dialect.settings, "min_p", "repetition_penalty", "min_tokens", "prompt_logprobs")
    knows_its_models = True
    metrics: ClassVar = {
        "vllm:num_preemptions_total": "preemptions",
        "vllm:prefix_cache_hits_total": "cached_prompt_tokens",
        "vllm:spec_decode_num_drafts_total": "drafts",
        "vllm:spec_decode_num_draft_tokens_total": "draft_tokens",
        "vllm:spec_decode_num_accepted_tokens_total": "accepted_tokens",
        "vllm:spec_decode_num_accepted_tokens_per_pos_total": "accepted_at_{}",
    }

    def __init__(self, address: Address, setup: Setup) -> None:
        super().__init__(address, setup)
        self.defaults |= _of_the_model(setup)
        self.alters_prompts = False

    def facts(self) -> Fields:
        caches = read_metrics(self._address, ["vllm:cache_config_info"])
        # Under data parallelism, each engine's line has the sum of them all.
        size = caches[0].labels.get("kv_cache_size_tokens", "") if caches else ""
        tokens = int(size) if size.isdigit() else None
        version = self._address.facts("/version").get("version")
        block = caches[0].labels.get("block_size", "") if caches else ""
        facts = {"version": version, "kv_capacity_tokens": tokens}
        return facts | ({"block_size": int(block)} if block.isdigit() else {})

    def held(self) -> dict[str, int]:
        held = dict[str, int]()
        for sample in read_metrics(self._address, _GAUGES):
            name, scale = _GAUGES[sample.name]
            held[name] = held.get(name, 0) + math.ceil(sample.value * scale)
        return held

    def _logprobs(self, request: Request, chat: bool) -> int | None:
        return request.logprobs

    def _extensions(self, request: Request, chat: bool, salt: int) -> Fields:
        by_id = request.detailed and request.logprobs is not None
        forms = (name for name in request.forms if name not in ("json_schema", "tool"))
        return {
            "allowed_token_ids": list(request.allowed_token_ids) or None,
            "bad_words": list(request.bad_words) or None,
            "structured_outputs": {STRUCTURES[n]: getattr(request, n) for n in forms} or None,
            "cache_salt": f"abreast-{salt}",
            "return_token_ids": True,
            "return_tokens_as_token_ids": by_id or None,
            "stop_token_ids": list(request.stop_token_ids) or None,
        }


class Sglang(Dialect):
    """Its seeds count only in a deterministic mode, and older releases take no cache salt."""

    name = "sglang"
    features = Dialect.features - {"seeded"} | {"min_p", "repetition_penalty", "streamed"}
    features |= {"min_tokens", "stop_token_ids"}
    settings = (*Dialect.settings, "min_p", "repetition_penalty", "min_tokens")
    ignores = _VLLMS_OWN
    metrics: ClassVar = {
        "sglang:num_retracted_requests_total": "preemptions",
        "sglang:cached_tokens_total": "cached_prompt_tokens",
    }

    def __init__(self, address: Address, setup: Setup) -> None:
        super().__init__(address, setup)
        self.defaults |= _of_the_model(setup)

    def facts(self) -> Fields:
        told = self._address.facts("/server_info") or self._address.facts("/get_server_info")
        tokens = told.get("max_total_num_tokens")
        return {"version": told.get("version"), "kv_capacity_tokens": tokens}

    def _extensions(self, request: Request, chat: bool, salt: int) -> Fields:
        fields: Fields = {"stop_token_ids": list(request.stop_token_ids) or None}
        if request.temperature and not request.top_k and self.defaults["top_k"]:
            fields["top_k"] = -1  # it refuses 0
        if not chat:  # a streamed chat refuses to give ids
            fields |= {"return_token_ids": True, "return_spec_tokens_details": True}
        return fields


class LlamaCpp(Dialect):
    """Its penalties count the prompt too, and so are not those that the checks mean."""

    name = "llamacpp"
    features = _COMMON | {"logprobs", "ignore_eos", "min_p", "tool", "bans_eos", "streamed"}
    features |= {"prompt_logprobs", "scores_by_decoding"}
    settings = ("temperature", *_FILTERS, *_PENALTIES)
    ignores = _NOT_OPENAIS | {"model"}  # it answers to any name with its one model
    keeps_alive = False  # it closes some connections unannounced, and gives idle ones a thread

    def __init__(self, address: Address, setup: Setup) -> None:
        super().__init__(address, setup)
        self._properties = address.facts("/props")
        self._slot = self._properties.get("default_generation_settings") or {}
        self.defaults |= {"temperature": 0.8, "top_p": 0.95, "top_k": 40, "min_p": 0.05}
        self.defaults |= {"repeat_penalty": 1.0} | (self._slot.get("params") or {})
        self.alters_prompts = setup.prefix_caching  # otherwise it can do without its cache

    def facts(self) -> Fields:
        return {"version": self._properties.get("build_info"), "context": self._slot.get("n_ctx")}

    def _logprobs(self, request: Request, chat: bool) -> int | None:
        listed = super()._logprobs(request, chat)
        return None if request.messages else listed

    def _extensions(self, request: Request, chat: bool, salt: int) -> Fields:
        fields: Fields = {}
        has_grammar = request.json_schema or request.tool  # which it could then never end
        if request.min_tokens or (request.ignore_eos and not has_grammar):
            fields["ignore_eos"] = True
        if request.json_schema and not chat:  # only the chat endpoint reads OpenAI's field
            fields |= {"json_schema": json.loads(request.json_schema), "response_format": None}
        if self.defaults["repeat_penalty"] != 1:
            fields["repeat_penalty"] = 1.0
        if request.temperature:
            fields["samplers"] = ["temperature", "min_p", "top_k", "top_p"]  # in vLLM's order
        if request.detailed or not self.alters_prompts:
            fields["cache_prompt"] = False
        return fields


class Ollama(Dialect):
    """It takes only text, applies the model's template even to a completion, and ends at will."""

    name = "ollama"
    features = _COMMON - {"json_schema"}
    settings = ("temperature", "top_p")
    ignores = _NOT_OPENAIS | {"n", "logit_bias", "tool_choice", "chat_template_kwargs"}
    takes_ids = False

    def facts(self) -> Fields:
        return {"version": self._address.facts("/api/version").get("version")}

    def _logprobs(self, request: Request, chat: bool) -> None:
        return None

    def _extensions(self, request: Request, chat: bool, salt: int) -> Fields:
        if request.temperature and request.detailed:
            raise Unsupported(
                "Ollama samples with its Modelfile's top_k, which a request cannot set"
            )
        if request.top_k:
            raise BadOption("Ollama takes no top_k in a request; set it in the Modelfile instead")
        return {}


DIALECTS = {kind.name: kind for kind in (Vllm, Sglang, LlamaCpp, Ollama, Dialect)}


def dialect_of(address: Address, model: Mapping[str, Any]) -> str:
    """Returns a server's dialect, by the owner that it gives a model. Ollama gives a namespace."""
    if (owner := str(model.get("owned_by"))) in DIALECTS:
        return owner
    is_ollama = owner == "library" or [*address.facts("/api/version")] == ["version"]
    return Ollama.name if is_ollama else Dialect.name


def _of_the_model(setup: Setup) -> Fields:
    """Returns the settings that a model's own file makes a server's defaults, or may."""
    with suppress(OSError, ValueError, TypeError):
        given = dict(json.loads(Path(setup.model, "generation_config.json").read_bytes()))
        names = ("temperature", *_FILTERS, *_PENALTIES, "repetition_penalty")
        # Unlike any value, so that it is always sent: a flag can switch the file off.
        return {name: "unknown" for name in names if name in given}
    return {}
