"""The interface between a worker and an engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Protocol, TypedDict

from .kinds import Payload, payload_of
from .spans import Spans


class Lora(NamedTuple):
    """A LoRA adapter that requests may name."""

    name: str
    folder: str
    rank: int


@dataclass(frozen=True)
class Setup:
    """What an engine needs to know to choose its settings."""

    model: str  # a local folder
    seed: int
    num_requests: int
    longest_request: int  # prompt and output tokens
    total_tokens: int
    prefix_caching: bool
    engines_loaded: int  # this one included: they share the device's memory
    model_name: str = ""  # as the user gave it
    nonce: int = 0  # new in each launch, and the same for its sides
    most_logprobs: int = 20  # the longest list that a request will ask for
    gguf: str | None = None  # the file of the weights, for an engine that takes them so
    sleeps: bool = False  # it is to free its device whenever it is not in a trial
    sampler: int = 0  # a process whose children may read its stacks
    forks: bool = False  # a server may fork its processes, since no change lies in its start
    is_private: bool = False  # its requests are the user's own, and only the log may quote them
    kind: str = ""  # of its requests, if they have payloads
    terms: dict[str, Any] = field(default_factory=dict)  # what that kind tells its parts
    loras: tuple[Lora, ...] = ()
    most_images: int = 0  # in one request

    @classmethod
    def of(cls, sent: Mapping[str, Any]) -> "Setup":
        """Makes one of its fields as JSON has them."""
        return cls(**{**sent, "loras": tuple(Lora(*each) for each in sent.get("loras", ()))})

    def with_room(self, longest: int, more: int) -> "Setup":
        """Returns it for a request of `longest` tokens beside `more`, with a prefix cache."""
        total = longest + more
        return replace(self, longest_request=longest, total_tokens=total, prefix_caching=True)


def _setting(default: object, **bounds: float) -> Any:
    return field(default=default, metadata=bounds)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How tokens are chosen, as vLLM names and defines it. This is a suite's [sampling] table.

    A new setting is one line here, with its bounds and a default that switches it off. An engine
    meets another value only if it names the setting in its `features`.
    """

    temperature: float = _setting(0.0, ge=0)
    top_p: float = _setting(1.0, gt=0, le=1)
    top_k: int = _setting(0, ge=0)
    min_p: float = _setting(0.0, ge=0, le=1)
    presence_penalty: float = _setting(0.0, ge=-2, le=2)
    frequency_penalty: float = _setting(0.0, ge=-2, le=2)
    repetition_penalty: float = _setting(1.0, gt=0, le=100)
    n: int = _setting(1, ge=1, le=256)
    beam_width: int = _setting(0, ge=0, le=256)
    logprobs: int | None = _setting(None, ge=0, le=20)
    stop: tuple[str, ...] = ()  # in a trial they are only looked for, and must never come
    min_tokens: int = _setting(0, ge=0)  # before which nothing that would end it is drawn
    logit_bias: tuple[tuple[int, float], ...] = ()  # tokens, and what is added to their logits
    allowed_token_ids: tuple[int, ...] = ()
    bad_words: tuple[str, ...] = ()
    json_schema: str | None = None  # as JSON text
    regex: str | None = None
    choice: tuple[str, ...] = ()
    grammar: str | None = None  # in GBNF
    extra: str | None = None  # a JSON object of the engine's own parameters, passed on unread
    unread_tokens: int = _setting(0, ge=0, le=100_000)  # more are asked for, and then it is aborted
    seeded: bool = True  # if not, the engine gets no seed, and may take a faster path
    # These two are for a server's front end.
    chat_messages: int = _setting(0, ge=0, le=1000)  # each prompt's text is sent as so many
    tool: str | None = None  # the JSON schema of a function that the model must call

    @property
    def width(self) -> int:
        """The number of outputs of one request."""
        return self.beam_width or self.n

    @property
    def forms(self) -> list[str]:
        """The settings that prescribe the form of its answer, of which one at most may be set."""
        return [name for name in (*STRUCTURES, "tool") if getattr(self, name)]

    def changed(self) -> dict[str, Any]:
        """Returns the fields that are off their default. Only these are sent to a worker."""
        values = ((each, getattr(self, each.name)) for each in fields(self))
        return {each.name: value for each, value in values if value not in (each.default, [])}

    def needs(self) -> set[str]:
        """Returns the features that an engine must have to honour these settings."""
        return self.changed().keys() - _ALWAYS_HONOURED


@dataclass(frozen=True)
class Logged:
    """A request as a log has it, for a server to be sent."""

    path: str  # of its endpoint, as `Address.url` takes it
    body: str  # as JSON
    defaults: tuple[str, ...] = ()  # the sampling settings that it leaves to the server
    cancel_us: int | None = None  # it is given up so long after it was sent, unread


@dataclass(frozen=True, kw_only=True)
class Generation(Sampling):
    """Sampling, and where an output ends: by default, after exactly `max_tokens` tokens."""

    ignore_eos: bool = True
    stop_token_ids: tuple[int, ...] = ()
    prompt_logprobs: int | None = None  # as `logprobs`, for each token of the prompt but the first
    streamed: bool = True  # if not, the text is asked for once, at the end
    messages: tuple[tuple[str, str], ...] = ()  # roles and contents, sent in the prompt's place
    payload: Payload | None = None  # likewise; the engine emits its whole answer as one token
    lora: str | None = None  # the name of one of the Setup's
    image_chat: str | None = None  # sent in the prompt's place; images.py has its form


@dataclass(frozen=True, kw_only=True)
class Request(Generation):
    """What an engine is asked. Its samples or beams answer under `id`, `id + 1` and so on."""

    id: int
    prompt: list[int]
    max_tokens: int
    seed: int = 0
    # It wants a Completion, as a beam search always does.
    detailed: bool = False
    # For a server, fields of a chat request as JSON, which it is sent in the prompt's place.
    chat: str | None = None
    logged: Logged | None = None  # likewise, with all of its fields
    is_salted: bool = True  # so that no cache has seen it. A log's first pass goes without
    spans: Spans | None = None  # in the place of the prompt, until `spelled_out`

    @property
    def prompt_length(self) -> int:
        """The number of its prompt's tokens, whether or not they are spelled out."""
        return len(self.spans or self.prompt)

    def spelled_out(self) -> "Request":
        """Returns it with its prompt's tokens, as an engine is given it."""
        return replace(self, prompt=self.spans.tolist(), spans=None) if self.spans else self

    def sampling(self) -> dict[str, Any]:
        """Returns arguments for vLLM's SamplingParams. Later settings appear only when set."""
        names = {*_ALWAYS_HONOURED, *FEATURES, *self.changed()}
        names -= {"id", "prompt", "seeded", "beam_width", "detailed", "streamed", "messages"}
        names -= {"unread_tokens", "logged", "is_salted", *EXTRAS}
        settings = {name: value for name, value in vars(self).items() if name in names}
        settings["max_tokens"] += self.unread_tokens
        return settings | {"seed": self.seed if self.seeded and self.temperature else None}


_ALWAYS_HONOURED = frozenset(
    {"id", "prompt", "max_tokens", "seed", "temperature", "top_p", "top_k", "seeded"}
)
ANY_OBJECT = '{"type": "object"}'  # as a `json_schema`, OpenAI's JSON mode
TOOL_NAME = "report"  # of the function that `tool` offers
OF_A_FRONT_END = frozenset({"chat_messages", "tool"})
STEERING = frozenset({"logit_bias", "allowed_token_ids", "bad_words"})  # of single tokens
PAYLOAD = "payload"
# What a request may have beside its prompt and its sampling. No engine may leave these out.
EXTRAS = (PAYLOAD, "lora", "image_chat")
LOGGED = "logged"  # the feature of a server, which takes a log's bodies as they are
# The kinds of structured output, each with its name among vLLM's.
STRUCTURES = {"json_schema": "json", "regex": "regex", "choice": "choice", "grammar": "grammar"}
# It never grows, so that an engine that claims these does not come to claim a later setting.
FEATURES = frozenset(
    {"min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "n", "beam_width"}
    | {"logprobs", "ignore_eos", "min_tokens", "stop_token_ids", "stop", "seeded", "detailed"}
)


def features_of(settings: Mapping[str, Any]) -> set[str]:
    """Returns the features that a request with these fields needs."""
    return Request(**{"id": 0, "prompt": [], "max_tokens": 0, **settings}).needs()


def numbered(requests: Iterable[Mapping[str, Any]]) -> list[Request]:
    """Makes requests of their fields, with ids that leave room for each one's outputs."""
    made: list[Request] = []
    for settings in requests:
        # A suite's `min_tokens` is for all its requests, and a warm-up cuts them short.
        own = {"min_tokens": min(settings.get("min_tokens", 0), settings["max_tokens"])}
        if payload := settings.get(PAYLOAD):
            own[PAYLOAD] = payload_of(payload)
        if logged := settings.get("logged"):
            own["logged"] = Logged(**logged)
        if spans := settings.get("spans"):
            own["spans"] = Spans.of(spans)
        made.append(Request(id=made[-1].id + made[-1].width if made else 0, **{**settings, **own}))
    return made


class Completion(TypedDict, total=False):
    """A finished sample or beam, as the engine gave it. It leaves out what it does not give."""

    id: int
    token_ids: list[int]
    logprobs: list[float | None]
    top_logprobs: list[list[tuple[int, float]]]
    cumulative_logprob: float | None
    text: str
    finish_reason: str | None  # "stop" or "length"
    prompt_logprobs: list[float | None]
    prompt_top_logprobs: list[list[tuple[int, float]]]
    prompt_token_ids: list[int]  # that its `messages` became
    prompt_tokens: int  # their number, if that is all that it tells
    vectors: list[list[float]]  # for each input of its payload, with its tokens' end to end


class Emit(Protocol):
    def __call__(self, new: Iterable[tuple[int, Sequence[int]]], prefill: bool = False) -> None:
        """Takes the new token ids of one forward pass, by request id.

        Pass `prefill` if it worked on a prompt without finishing it. In a comparison, the call
        may last for the other side's turn.
        """


class Engine(Protocol):
    """An engine may have these too:

    - `can_step = False`, if its work goes on while its process group is stopped.
    - `is_traceable = False`, if some of its Python runs compiled or in another process.
    - `before_layers(call)`, once started: a context manager within which each forward pass calls
      before each of its layers. The call may last for the other side's turn.
    - `sketching()`, once started: a context manager that gives the list of layers.py.
    - `features`: the optional fields of Request that it honours. With "detailed" or "beam_width"
      comes `completions()`, which lists each Completion since the last reset, as they finished.
    - `abort(ids)` and `held()`, with the feature "unread_tokens". The latter is called once it has
      no work, and returns its `held_requests` and `held_cache_ppm` if it knows them.
    - `variations`, once started: the options that checks lay over the target's (variations.py).
    - `remember(prompt, output)`, if its proposer learns from past requests until a reset.
    - `parsers`, before any start, if its spec names their files (`Parsers` in vllm/parsers.py).
    - `devices`, if its work runs in other processes (`Devices` in device.py).
    - `kv_capacity_tokens`, once started, and `cache_is_rationed` if it would hold more alone.
    - `context`, once started, if it takes fewer tokens in a request than the model does.
    - `ignores`, with the feature "logged": the fields of a log that it would take in vain.
    - `is_batch_invariant = True`, if it promises the very same numbers however work is batched.
    - `forks = True` on its class, if it can start in a fork of a process that has imported it.
    """

    package: str  # the imported package whose version and commit go into the result
    device: str

    def __init__(self, options: dict[str, Any]) -> None:
        """Check the options. No model is loaded yet."""

    def start(self, setup: Setup) -> dict[str, Any]:
        """Loads the model, and returns the settings in force."""

    def add_request(self, request: Request) -> None: ...

    def has_work(self) -> bool: ...

    def step(self, emit: Emit) -> None:
        """Does the least work that it can, and calls `emit` as each forward pass ends."""

    def reset(self, keep_prefix_cache: bool) -> None:
        """Forgets earlier trials."""

    def counters(self) -> dict[str, int]:
        """Counts since the last reset."""


class UnknownName(Exception):
    """The harness words the message, with the nearest valid name."""

    def __init__(self, what: str, name: str, valid: Iterable[str]) -> None:
        super().__init__(f"unknown {what} {name!r}")
        self.name = name
        self.valid = sorted(valid)


class BadOption(Exception):
    """An option that exists but cannot be used. The message names the cause and the fix."""


class Unsupported(Exception):
    """These requests ask what the engine turns out not to offer. A check is then skipped."""


class Unavailable(Exception):
    """A server that is not there. The message follows the target's name, and ends with the fix."""


class Exited(Exception):
    """A server that ended before it served. The harness looks for the cause in its log."""

    def __init__(self, status: int) -> None:
        super().__init__(f"exit code {status}")
        self.status = status


def check_names(options: Iterable[str], valid: Iterable[str], prefix: str = "") -> None:
    """Raises UnknownName for the first option that is not valid."""
    valid = set(valid)
    for name in options:
        if name not in valid:
            raise UnknownName("option", prefix + name, (prefix + known for known in valid))
