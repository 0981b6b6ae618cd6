"""LlamaGen as its authors run it: one batch, a full-length KV cache, and plain attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..device import choose_device, choose_dtype
from ..engine import Emit, Request, Setup, UnknownName, check_names
from ..llamagen.model import LlamaGen
from ..registry import EngineSpec

SPEC = EngineSpec(adapter="LlamaGenEngine", package="torch", cases=("image",))
_DTYPES = ("float32", "bfloat16", "float16", "float64")


class LlamaGenEngine:
    package = "torch"

    def __init__(self, options: dict[str, Any]) -> None:
        check_names(options, ("device", "dtype"))
        if options.get("dtype", _DTYPES[0]) not in _DTYPES:
            raise UnknownName("dtype", str(options["dtype"]), _DTYPES)
        self.device, self._dtype = choose_device(options), options.get("dtype")
        self._waiting: list[Request] = []

    def start(self, setup: Setup) -> dict[str, Any]:
        dtype = self._dtype or choose_dtype(self.device, setup.model)
        self._model = LlamaGen(setup.model, self.device, dtype)
        return {"dtype": dtype}

    def add_request(self, request: Request) -> None:
        self._waiting.append(request)

    def has_work(self) -> bool:
        return bool(self._waiting)

    def step(self, emit: Emit) -> None:
        first = self._waiting[0]
        batch = [request for request in self._waiting if _kind(request) == _kind(first)]
        self._waiting = [request for request in self._waiting if _kind(request) != _kind(first)]
        # One each, so that an image does not depend on its neighbours.
        generators = [torch.Generator(self.device).manual_seed(request.seed) for request in batch]
        # The whole image's, even if only its first codes are asked for.
        length = max(self._model.config["grid_size"] ** 2 + 1, len(first.prompt) + first.max_tokens)
        with torch.inference_mode(), sdpa_kernel(SDPBackend.MATH):
            cache = self._model.new_cache(len(batch), length)
            ids, position = torch.tensor([r.prompt for r in batch], device=self.device), 0
            for _ in range(first.max_tokens):
                logits = self._model.guided_logits(ids, position, cache)[:, -1]
                position += ids.shape[1]
                ids = _sample(logits, first, generators)
                emit(zip((request.id for request in batch), ids.tolist(), strict=True))

    def reset(self, keep_prefix_cache: bool) -> None:
        """Nothing is kept between batches."""

    def counters(self) -> dict[str, int]:
        return {}


def _kind(request: Request) -> object:
    settings = (request.temperature, request.top_k, request.top_p)
    return len(request.prompt), request.max_tokens, settings


def _sample(logits: Tensor, settings: Request, generators: list[torch.Generator]) -> Tensor:
    if settings.temperature < 1e-5:
        return logits.argmax(1, keepdim=True)
    logits = logits / settings.temperature
    if 0 < settings.top_k < logits.shape[1]:
        logits.masked_fill_(logits < logits.topk(settings.top_k).values[:, -1:], -torch.inf)
    if settings.top_p < 1:
        falling, order = logits.sort(descending=True)
        chances = falling.softmax(1)
        dropped = chances.cumsum(1) - chances > settings.top_p
        logits.masked_fill_(dropped.scatter(1, order, dropped), -torch.inf)
    rows = zip(logits.softmax(1), generators, strict=True)
    return torch.stack([row.multinomial(1, generator=generator) for row, generator in rows])
