"""transformers' `generate`, on left-padded batches of requests of similar length."""

from collections import deque
from typing import Any

import torch
import transformers

from ..batching import static_batches
from ..device import choose_dtype
from ..engine import BadOption, Emit, Request, Setup, UnknownName, check_names

_LOADING = ("dtype", "attn_implementation", "trust_remote_code")
# Those that change how tokens are computed. The suite decides which tokens are asked for.
_GENERATING = (
    "use_cache",
    "cache_implementation",
    "disable_compile",
    "prefill_chunk_size",
    "prompt_lookup_num_tokens",
    "max_matching_ngram_size",
)
# What a forward pass costs beyond its tokens, in tokens: reading the weights, launching kernels.
_STEP_COST = {"cpu": 16, "cuda": 512}
_DTYPES = ("auto", "float32", "float16", "bfloat16", "float64")


class TransformersEngine:
    package = "transformers"

    def __init__(self, options: dict[str, Any]) -> None:
        check_names(options, ("batch_size", "device", *_LOADING, *_GENERATING))
        if options.get("dtype", "auto") not in _DTYPES:
            raise UnknownName("dtype", str(options["dtype"]), _DTYPES)
        size = options.get("batch_size", 1)
        if type(size) is not int or size < 1:
            raise BadOption(f"batch_size={size} is not a count; give a whole number above 0")
        if size > 1 and options.get("prompt_lookup_num_tokens"):
            raise BadOption("prompt lookup takes one request at a time; leave batch_size out")
        self._options = options
        self.device = str(options.get("device", "cuda" if torch.cuda.is_available() else "cpu"))
        if (kind := self.device.partition(":")[0]) not in _STEP_COST:
            raise UnknownName("device", self.device, _STEP_COST)
        self._step_cost = _STEP_COST[kind]
        self._waiting: list[Request] = []
        self._batches: deque[list[Request]] = deque()

    def start(self, setup: Setup) -> dict[str, Any]:
        settings = {
            "dtype": choose_dtype(self.device, setup.model),
            "batch_size": 32 if self.device == "cpu" else 64,
            **({"batch_size": 1} if self._options.get("prompt_lookup_num_tokens") else {}),
            **self._options,
        }
        self._batch_size = settings["batch_size"]
        self._generating = {name: settings[name] for name in _GENERATING if name in settings}
        loading = {name: settings[name] for name in _LOADING if name in settings}
        model = transformers.AutoModelForCausalLM.from_pretrained(setup.model, **loading)
        self._model = model.to(self.device).eval()
        # A checkpoint's own defaults (end-of-sequence, penalties, top-k) would change the work.
        self._model.generation_config = transformers.GenerationConfig()
        self._context = getattr(model.config, "max_position_embeddings", None) or float("inf")
        return settings | {
            "dtype": str(model.dtype).removeprefix("torch."),
            "attn_implementation": model.config._attn_implementation,
        }

    def add_request(self, request: Request) -> None:
        self._waiting.append(request)

    def has_work(self) -> bool:
        return bool(self._waiting or self._batches)

    def step(self, emit: Emit) -> None:
        self._batches += static_batches(
            self._waiting, self._batch_size, self._step_cost, self._context
        )
        self._waiting = []
        batch = self._batches.popleft()
        width = max(len(request.prompt) for request in batch)
        ids = [[0] * (width - len(request.prompt)) + request.prompt for request in batch]
        mask = [
            [0] * (width - len(request.prompt)) + [1] * len(request.prompt) for request in batch
        ]
        length = max(request.max_tokens for request in batch)
        first = batch[0]
        sampling = {"temperature": first.temperature, "top_p": first.top_p, "top_k": first.top_k}
        torch.manual_seed(first.seed)  # `generate` has one random stream for the whole batch
        with torch.inference_mode():
            self._model.generate(
                input_ids=torch.tensor(ids, device=self.device),
                attention_mask=torch.tensor(mask, device=self.device),
                max_new_tokens=length,
                pad_token_id=0,
                do_sample=first.temperature > 0,
                streamer=_Streamer(batch, emit),
                **(sampling if first.temperature > 0 else {}),
                **self._generating,
            )
        used = sum(len(request.prompt) + request.max_tokens for request in batch)
        self._padding += len(batch) * (width + length) - used

    def reset(self, keep_prefix_cache: bool) -> None:
        self._padding = 0

    def counters(self) -> dict[str, int]:
        return {"padding_tokens": self._padding}


class _Streamer:
    """Hands on each row's tokens until it has as many as it asked for."""

    def __init__(self, batch: list[Request], emit: Emit) -> None:
        self._batch, self._emit = batch, emit
        self._done = -1  # the first call brings the prompts

    def put(self, tokens: Any) -> None:
        if self._done < 0:
            self._done = 0
            return
        rows = tokens.reshape(len(self._batch), -1).tolist()
        self._emit(
            (request.id, row[: request.max_tokens - self._done])
            for request, row in zip(self._batch, rows, strict=True)
            if request.max_tokens > self._done
        )
        self._done += len(rows[0])

    def end(self) -> None:
        pass
