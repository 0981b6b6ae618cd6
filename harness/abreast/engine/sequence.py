"""What a request asks for, and the state of each sequence that answers it."""

from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from abreast.engine.proposers.draft import Drafter


@dataclass(frozen=True)
class SamplingParams:
    """Named and defined as in vLLM."""

    max_tokens: int = 16
    min_tokens: int = 0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: tuple[tuple[int, float], ...] = ()
    allowed_token_ids: tuple[int, ...] = ()
    bad_words: tuple[str, ...] = ()
    seed: int | None = None
    n: int = 1
    beam_width: int = 0  # 0 is off; a search returns all its beams
    length_penalty: float = 1.0
    logprobs: int | None = None  # the chosen token's, and those of so many of the likeliest
    prompt_logprobs: int | None = None  # likewise, for each token of the prompt but the first
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    ignore_eos: bool = False

    @property
    def greedy(self) -> bool:
        return self.temperature < 1e-5  # any lower, and dividing by it overflows

    @property
    def penalized(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)

    @property
    def steered(self) -> bool:
        return bool(self.logit_bias or self.allowed_token_ids or self.bad_words)


class Draw(NamedTuple):
    """Log-probabilities are the model's own: before penalties, temperature and filters."""

    token: int
    logprob: float | None = None
    top: tuple[tuple[int, float], ...] = ()


@dataclass(eq=False)
class Sequence:
    request_id: int
    params: SamplingParams
    seed: int
    stop_ids: frozenset[int]
    prompt_len: int
    tokens: list[int]  # the prompt, then the output
    index: int = 0  # among its request's samples or beams
    draws: list[Draw] = field(default_factory=list)
    prompt_draws: list[Draw] = field(default_factory=list)
    cumulative_logprob: float = 0.0
    text: str = ""  # kept up only for stop strings
    finish_reason: str | None = None
    blocks: list[int] = field(default_factory=list)
    block_keys: list[bytes] = field(default_factory=list)
    computed: int = 0  # tokens whose keys and values are in the cache
    drafter: Drafter | None = None
    held_back: frozenset[int] = frozenset()  # until `min_tokens`: whatever could end it
    bad_ids: tuple[tuple[int, ...], ...] = ()  # the tokens of each bad word

    @property
    def output(self) -> list[int]:
        return self.tokens[self.prompt_len :]

    @property
    def output_len(self) -> int:
        return len(self.tokens) - self.prompt_len

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def banned(self) -> frozenset[int]:
        return self.held_back if self.output_len < self.params.min_tokens else frozenset()

    @property
    def num_top(self) -> int | None:
        """How many of the likeliest tokens the sampler must report."""
        if width := self.params.beam_width:
            # Enough to fill the beam even if every stop token is among them.
            return width + len(self.stop_ids)
        return self.params.logprobs

    def slot(self, place: int, block_size: int) -> int:
        return self.blocks[place // block_size] * block_size + place % block_size

    def append(self, draw: Draw) -> None:
        self.tokens.append(draw.token)
        self.draws.append(draw)
        self.cumulative_logprob += draw.logprob or 0.0

    def fork(self, index: int) -> "Sequence":
        """Returns a copy with the same blocks, which it holds once it is scheduled."""
        child = copy(self)
        child.index = index
        child.tokens, child.draws = self.tokens[:], self.draws[:]
        child.blocks, child.block_keys = self.blocks[:], self.block_keys[:]
        return child
