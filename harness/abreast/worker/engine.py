"""The interface between a worker and an engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, Protocol, TypedDict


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


@dataclass(frozen=True)
class Request:
    """By default, exactly `max_tokens` tokens: end-of-sequence is a token like any other.

    A field with a default differs from it only for an engine that names it in `features`. The
    samples or beams of a request answer under `id`, `id + 1` and so on.
    """

    id: int
    prompt: list[int]
    max_tokens: int
    seed: int
    temperature: float
    top_p: float
    top_k: int
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    n: int = 1
    beam_width: int = 0
    logprobs: int | None = None
    ignore_eos: bool = True
    min_tokens: int = 0
    stop_token_ids: Sequence[int] = ()
    stop: Sequence[str] = ()
    seeded: bool = True  # if not, the engine gets no seed
    detailed: bool = False  # wants a Completion, as a beam search always does

    @property
    def width(self) -> int:
        return self.beam_width or self.n

    def sampling(self) -> dict[str, Any]:
        """Under the names of vLLM's SamplingParams."""
        ours = ("id", "prompt", "seed", "seeded", "beam_width", "detailed")
        settings = {name: value for name, value in vars(self).items() if name not in ours}
        return settings | {"seed": self.seed if self.seeded and self.temperature else None}


_DEFAULTS = {field.name: field.default for field in fields(Request) if field.default is not MISSING}
FEATURES = frozenset(_DEFAULTS)


def features_of(settings: Mapping[str, Any]) -> set[str]:
    """Those that a request with these settings needs."""
    return {
        name
        for name, default in _DEFAULTS.items()
        if settings.get(name, default) not in (default, [])
    }


def numbered(requests: Iterable[Mapping[str, Any]]) -> list[Request]:
    made: list[Request] = []
    for settings in requests:
        made.append(Request(id=made[-1].id + made[-1].width if made else 0, **settings))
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


class Emit(Protocol):
    def __call__(self, new: Iterable[tuple[int, Sequence[int]]], prefill: bool = False) -> None:
        """Takes the new token ids of one forward pass, by request id.

        Pass `prefill` if it worked on a prompt without finishing it. In a comparison, the call
        may last for the other side's turn.
        """


class Engine(Protocol):
    """An engine may have these too:

    - `can_step = False`, if its work goes on while its process group is stopped.
    - `features`: the optional fields of Request that it honours. With "detailed" or "beam_width"
      comes `completions()`, which lists each Completion since the last reset, as they finished.
    - `variations`, once started: the options that checks lay over the target's (variations.py).
    - `remember(prompt, output)`, if its proposer learns from past requests until a reset.
    - `close()`, after which another engine may start in the same process.
    """

    package: str  # the imported package whose version and commit go into the result
    device: str

    def __init__(self, options: dict[str, Any]) -> None:
        """Check the options. No model is loaded yet."""

    def start(self, setup: Setup) -> dict[str, Any]:
        """Load the model, and return the settings in force."""

    def add_request(self, request: Request) -> None: ...

    def has_work(self) -> bool: ...

    def step(self, emit: Emit) -> None:
        """Do the least work that the engine can, and call `emit` as each forward pass ends."""

    def reset(self, keep_prefix_cache: bool) -> None:
        """Forget earlier trials."""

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


def check_names(options: Iterable[str], valid: Iterable[str], prefix: str = "") -> None:
    valid = set(valid)
    for name in options:
        if name not in valid:
            raise UnknownName("option", prefix + name, (prefix + known for known in valid))
