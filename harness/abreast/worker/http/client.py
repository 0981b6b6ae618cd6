"""What the adapters of all servers share. It runs in abreast's own environment."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from ..arrivals import Arrivals
from ..clock import Clock
from ..engine import BadOption, Request, Setup, Unavailable, UnknownName, Unsupported
from ..kinds.parts import of_servers
from .address import Address, served_models
from .bodies import Bodies
from .completions import Tokens
from .connection import Endpoint
from .dialects import DIALECTS, dialect_of
from .metrics import read_counters
from .process import ServerProcess
from .scoring import score_by_decoding
from .trial import ServerTrial
from .whole import WholeTrial

CLIENT_OPTIONS = ("endpoint", "prompts", "body", "turns")
_CHOICES = {
    "endpoint": ("completions", "chat"),
    "prompts": ("ids", "text"),
    "dialect": tuple(DIALECTS),
    "dtype": ("float32", "float16", "bfloat16"),
}


class Client:
    """It runs a whole trial itself: a server takes no steps at our bidding."""

    package = "httptools"
    device = "server"
    _address: Address
    _process: ServerProcess | None = None  # if we started it

    def __init__(self, options: dict[str, Any]) -> None:
        for name, valid in _CHOICES.items():
            if options.get(name, valid[0]) not in valid:
                raise UnknownName(name, str(options[name]), valid)
        if not isinstance(options.get("body", {}), dict):
            raise BadOption("body is a table; write it like body.priority=1")
        self._options = options
        self.identity: dict[str, Any] = {}  # the facts of a launch that are the server's own
        self._tokens_per_chunk = 1.0  # in the last trial

    def _connect(self, setup: Setup) -> dict[str, Any]:
        """Sets the address of a server that is ready, and returns any settings of its own."""
        raise NotImplementedError

    def start(self, setup: Setup) -> dict[str, Any]:
        own, options = self._connect(setup), self._options
        listed = [*served_models(self._address), {"id": setup.model_name}]
        model = next((m for m in listed[:-1] if m["id"] == setup.model_name), listed[0])
        kind = DIALECTS[options.get("dialect") or dialect_of(self._address, model)]
        self._dialect = dialect = kind(self._address, setup)
        chat = self._address.chat or options.get("endpoint") == "chat"
        settings = {
            "model": model["id"],
            "dialect": dialect.name,
            "prompts": "ids" if dialect.takes_ids and not chat else "text",
            **options,
            "endpoint": "chat" if chat else "completions",
        }
        self.features = set(dialect.features)
        if setup.kind:
            self._part = of_servers(setup.kind)
            self.features |= self._part.features(dialect.name)
        self.ignores = dialect.ignores
        if chat or settings["prompts"] == "text":  # it may answer other ids than were meant
            self.features = self.features - {"prompt_logprobs"} | {"retokenizes"}
        facts = {"context": model.get("max_model_len")} | dialect.facts()
        self.context, self.kv_capacity_tokens = (
            facts[name] or None if type(facts.get(name)) is int else None
            for name in ("context", "kv_capacity_tokens")
        )
        self.identity["startup_s"] = self._process.startup_s if self._process else 0
        self.identity |= {"version": str(facts["version"])} if facts.get("version") else {}
        self._salts = random.Random(setup.nonce)
        self._salt = self._salts.getrandbits(48)
        self._tokens, self._is_private = Tokens(setup.model), setup.is_private
        names = {each["id"] for each in listed[:-1]}
        self._bodies = Bodies(settings, dialect, self._tokens, names, "model" in options)
        told = {"block_size": facts["block_size"]} if "block_size" in facts else {}
        return settings | told | own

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
        dialect, first = self._dialect, requests[0]
        if first.prompt_logprobs and "scores_by_decoding" in self.features:
            done = score_by_decoding(self._address, requests, self._tokens, timeout_s, progress)
            return {"completions": done, "outputs": [], "counters": {}, "duration_s": 0}
        is_altered = dialect.alters_prompts and first.is_salted and not first.detailed
        salt = self._salt if is_altered and first.prompt_length else None
        body_of = self._bodies.of(requests, self._salt, salt)
        by_request = {r.id: self._address.url(self._bodies.path(r)) for r in requests}
        endpoint = Endpoint(by_request, dialect.keeps_alive, self._address.tls)
        before = dialect.counters()
        # Of a server that is busy with other requests, what it holds afterwards says nothing.
        is_watched = any(r.unread_tokens for r in requests) and not any(dialect.held().values())
        if self._process:
            self._process.reset_peak_memory()
        terms = requests, arrivals, self._tokens, self._tokens_per_chunk, self._is_private
        trial = WholeTrial(self._part, *terms) if first.payload else ServerTrial(*terms)
        answer = trial.run(endpoint, body_of, timeout_s, start_clock, progress)
        self._tokens_per_chunk = trial.tokens_per_chunk
        answer["counters"].update(dialect.held() if is_watched else {})
        for name, count in dialect.counters().items():
            answer["counters"][name] = count - before[name]
        if self._process:
            answer["peak_memory_bytes"] = self._process.peak_memory()
        if answer["failure_details"]:
            answer |= self._aftermath(answer)
        return answer | {"salt": salt}

    def count_work(self, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Returns the server's counts. Our own calls say nothing of it, nor do its chunks."""
        before = read_counters(self._address)
        trial = run()
        if causes := trial["failure_details"]:
            kind = (
                Unsupported if all(each.startswith("HTTP 4") for each in causes) else RuntimeError
            )
            raise kind(trial["fatal"] or f"requests failed ({min(causes)})")
        published = dict(read_counters(self._address) - before)
        return {"counts": published | trial["counters"] | {"steps": 0}, "functions": {}}

    def _aftermath(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Returns whether a server that has failed some requests is still there."""
        try:
            served_models(self._address)
        except Unavailable:
            fatal = answer["fatal"] or "went down before the trial's end; see the server's log"
            return {"fatal": fatal, "exit_status": self._process and self._process.exit_status()}
        return {}
