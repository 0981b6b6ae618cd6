"""transformers' `generate`, on left-padded batches of requests of similar length."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
import transformers

from ..device import choose_device, choose_dtype
from ..engine import BadOption, Completion, Emit, Request, Setup, UnknownName, check_names
from ..images import processed, processor_of, sources_of
from ..kinds.parts import of_transformers
from ..kinds.queue import PayloadQueue
from ..layers import before_modules, layers_of
from ..loras import Adapted
from ..pretrained import language_model
from ..registry import EngineSpec
from ..variations import CHUNK, count_draft, speculation, timed

SPEC = EngineSpec(
    adapter="TransformersEngine",
    package="transformers",
    cases=("text", "pooling"),
    takes=("loras", "images"),
    # Its StopStringCriteria reads the prompt and the output as one text.
    known_differences=("stop-in-prompt",),
    sources="src/transformers",
    needs={r"transformers/models/(\w+)/": r"a \1 model, given as --model"},
    release="transformers",
    shares_torch=True,
)
_LOADING = ("dtype", "attn_implementation", "trust_remote_code", "use_kernels")
# Those that change how tokens are computed. The suite decides which tokens are asked for.
_GENERATING = (
    "use_cache",
    "cache_implementation",
    "disable_compile",
    "prefill_chunk_size",
    "prompt_lookup_num_tokens",
    "max_matching_ngram_size",
)
_LOOKUP = {
    "num_speculative_tokens": "prompt_lookup_num_tokens",
    "prompt_lookup_max": "max_matching_ngram_size",
}
# What a forward pass costs beyond its tokens, in tokens: reading the weights, launching kernels.
_STEP_COST = {"cpu": 16, "cuda": 512}
_NO_TOKEN = 2**31 - 1
_FEATURES = (
    *("min_p", "repetition_penalty", "n", "beam_width", "logprobs", "detailed"),
    *("ignore_eos", "min_tokens", "stop_token_ids", "stop", "prompt_logprobs", "messages"),
    *("lora", "image_chat"),
)
_DTYPES = ("auto", "float32", "float16", "bfloat16", "float64")


class TransformersEngine:
    package = "transformers"
    forks = True

    def __init__(self, options: dict[str, Any]) -> None:
        options = _with_prompt_lookup(options)
        check_names(options, ("batch_size", "device", *_LOADING, *_GENERATING))
        if options.get("dtype", "auto") not in _DTYPES:
            raise UnknownName("dtype", str(options["dtype"]), _DTYPES)
        size = options.get("batch_size", 1)
        if type(size) is not int or size < 1:
            raise BadOption(f"batch_size={size} is not a count; give a whole number above 0")
        if size > 1 and options.get("prompt_lookup_num_tokens"):
            raise BadOption("prompt lookup takes one request at a time; leave batch_size out")
        lookup = "prompt_lookup_num_tokens"  # false switches it off
        self._options = {name: value for name, value in options.items() if value or name != lookup}
        self.device = choose_device(options)
        self._step_cost = _STEP_COST[self.device.partition(":")[0]]
        self.features = set(_FEATURES)
        if options.get("prompt_lookup_num_tokens"):
            self.features -= {"n", "beam_width"}
        self._waiting: list[Request] = []
        self._batches: deque[list[Request]] = deque()
        self._payloads = PayloadQueue()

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
        if setup.kind:
            self.features |= (part := of_transformers(setup.kind)).FEATURES
            loaded = part.load(setup.model, setup.terms, self.device, **loading)
            model, self._answer = loaded.model, partial(loaded.answers, batch_size=self._batch_size)
        else:
            model = language_model(setup.model, **loading)
            self._start_to_generate(model, setup, settings)
        if self.device == "cpu":  # where `generate` compiles nothing
            self.before_layers = partial(before_modules, layers_of(model))
        return settings | {
            "dtype": str(model.dtype).removeprefix("torch."),
            "attn_implementation": model.config._attn_implementation,
        }

    def _start_to_generate(self, model: Any, setup: Setup, settings: dict[str, Any]) -> None:
        self._adapted = Adapted(model, setup.loras)
        self._model = model.to(self.device).eval()
        self._folder = setup.model
        trusted = bool(settings.get("trust_remote_code"))
        self._processor = processor_of(setup.model, trusted) if setup.most_images else None
        if settings.get("prompt_lookup_num_tokens"):
            self._watch_drafts()
        self.variations = speculation(settings, "prompt_lookup_num_tokens", 4)
        if "speculation" in self.variations:
            self.variations["speculation"]["batch_size"] = 1
            self.variations["chunks"] = {"prefill_chunk_size": CHUNK}
        eos = model.generation_config.eos_token_id
        self._eos_ids = [eos] if isinstance(eos, int) else list(eos or ())
        # A checkpoint's own defaults (end-of-sequence, penalties, top-k) would change the work.
        self._model.generation_config = transformers.GenerationConfig()
        self._context = getattr(model.config, "max_position_embeddings", None) or float("inf")

    def _watch_drafts(self) -> None:
        make = self._model._get_candidate_generator

        def watched(*arguments: Any, **named: Any) -> Any:
            proposer = make(*arguments, **named)
            proposer.get_candidates = timed(proposer.get_candidates, self._counters)
            # Called with the logits of the draft and one more, and the number accepted.
            proposer.update_candidate_strategy = lambda _, logits, accepted: count_draft(
                self._counters, logits.shape[1] - 1, int(accepted)
            )
            return proposer

        self._model._get_candidate_generator = watched

    def add_request(self, request: Request) -> None:
        if self._payloads.takes(request):
            return
        if request.messages:
            turns = [{"role": role, "content": content} for role, content in request.messages]
            prompt = self._tokenizer.apply_chat_template(turns, add_generation_prompt=True)
            request = replace(request, prompt=prompt["input_ids"])
        self._waiting.append(request)

    def has_work(self) -> bool:
        return bool(self._waiting or self._batches or self._payloads.waiting)

    def step(self, emit: Emit) -> None:
        if self._payloads.waiting:
            self._payloads.step(self._answer, emit)
            return
        for alike in _by_settings(self._waiting):
            # A row that ends early is padded, and would not show where `generate` ended it.
            rows = 1 if _may_stop(alike[0]) else max(1, self._batch_size // alike[0].width)
            self._batches += static_batches(alike, rows, self._step_cost, self._context)
        self._waiting = []
        batch = self._batches.popleft()
        first = batch[0]
        width = max(len(request.prompt) for request in batch)
        length = max(request.max_tokens for request in batch)
        self._adapted.use(first.lora)
        self._counters["lora_requests"] += len(batch) if first.lora else 0
        torch.manual_seed(first.seed)  # `generate` has one random stream for the whole batch
        with torch.inference_mode():
            output = self._model.generate(
                **self._inputs(batch, width),
                max_new_tokens=length,
                pad_token_id=0,
                return_dict_in_generate=True,
                streamer=None if first.beam_width else _Streamer(batch, emit),
                **self._arguments(first, width),
                **self._generating,
            )
        if first.detailed or first.beam_width:
            finished = list(_completions(batch, output, width))
            rows = zip(finished, _rows(batch), strict=True)
            self._finished += [done | self._of_prompt(request) for done, (_, request) in rows]
            if first.beam_width:
                emit((beam["id"], beam["token_ids"]) for beam in finished)
        used = sum(len(request.prompt) + request.max_tokens for request in batch)
        self._counters["padding_tokens"] += (len(batch) * (width + length) - used) * first.width

    def _inputs(self, batch: list[Request], width: int) -> dict[str, Any]:
        if chats := [request.image_chat for request in batch if request.image_chat]:
            self._counters["encoded_images"] += sum(len(sources_of(chat)) for chat in chats)
            return dict(processed(self._processor, chats).to(self.device, dtype=self._model.dtype))
        # Padded with a token of its own, since the repetition penalty does not look at the mask.
        ids = [r.prompt[:1] * (width - len(r.prompt)) + r.prompt for r in batch]
        mask = [[0] * (width - len(r.prompt)) + [1] * len(r.prompt) for r in batch]
        rows = {"input_ids": ids, "attention_mask": mask}
        return {name: torch.tensor(each, device=self.device) for name, each in rows.items()}

    def _of_prompt(self, request: Request) -> Completion:
        found = Completion(prompt_token_ids=request.prompt) if request.messages else Completion()
        if request.prompt_logprobs is not None:
            with torch.inference_mode():
                ids = torch.tensor([request.prompt], device=self.device)
                logits = self._model(ids, use_cache=False).logits[0, :-1]
            found["prompt_logprobs"], found["prompt_top_logprobs"] = _logprobs(
                logits, request.prompt[1:], request.prompt_logprobs
            )
        return found

    def _arguments(self, request: Request, width: int) -> dict[str, Any]:
        stop_ids = [*request.stop_token_ids, *([] if request.ignore_eos else self._eos_ids)]
        arguments: dict[str, Any] = {
            "do_sample": request.temperature > 0,
            "repetition_penalty": request.repetition_penalty,
            "num_return_sequences": request.width,
            "output_logits": request.logprobs is not None,
        }
        if request.temperature:
            names = ("temperature", "top_p", "top_k")
            arguments |= {name: getattr(request, name) for name in names}
            arguments["min_p"] = request.min_p or None
        if request.beam_width:
            arguments |= {"num_beams": request.beam_width, "output_scores": True}
        if stop_ids:
            arguments |= {"eos_token_id": stop_ids, "min_new_tokens": request.min_tokens}
        elif "prompt_lookup_num_tokens" in self._generating:
            arguments["eos_token_id"] = _NO_TOKEN  # in some releases, prompt lookup needs one
        if request.min_tokens and request.ignore_eos and self._eos_ids:  # vLLM holds it back too
            held = width, request.min_tokens, [*stop_ids, *self._eos_ids], self.device
            arguments["logits_processor"] = [transformers.MinNewTokensLengthLogitsProcessor(*held)]
        if request.stop:
            arguments |= {"stop_strings": list(request.stop), "tokenizer": self._tokenizer}
        return arguments

    @cached_property
    def _tokenizer(self) -> Any:
        return transformers.PreTrainedTokenizerFast.from_pretrained(self._folder)

    def completions(self) -> list[Completion]:
        return self._finished + self._payloads.completions

    def reset(self, keep_prefix_cache: bool) -> None:
        self._counters, self._payloads = Counter(padding_tokens=0), PayloadQueue()
        self._finished: list[Completion] = []

    def counters(self) -> dict[str, int]:
        return {"padding_tokens": 0, **self._counters + self._payloads.counters}


def _with_prompt_lookup(options: dict[str, Any]) -> dict[str, Any]:
    """So that one suite serves all engines, vLLM's `speculative_config` is understood too."""
    options = dict(options)
    config = options.pop("speculative_config", None)
    if config is False:
        options.pop("prompt_lookup_num_tokens", None)
    elif config is not None:
        if not isinstance(config, dict) or config.get("method") != "ngram":
            raise BadOption("its only proposer is ngram; in a suite, pass --set proposer=ngram")
        check_names(config, ["method", "prompt_lookup_min", *_LOOKUP], "speculative_config.")
        options = {ours: config[name] for name, ours in _LOOKUP.items() if name in config} | options
        options.setdefault("prompt_lookup_num_tokens", 5)
    return options


def _by_settings(requests: list[Request]) -> Iterable[list[Request]]:
    """One call of `generate` has one set of settings, and one search has one length."""
    groups = defaultdict(list)
    for request in requests:
        length = request.max_tokens if request.beam_width else 0
        alike = replace(request, id=0, prompt=[], seed=0, max_tokens=length, image_chat=None)
        groups[repr(alike), bool(request.image_chat)].append(request)
    return groups.values()


def _may_stop(request: Request) -> bool:
    return bool(request.stop or request.stop_token_ids or not request.ignore_eos)


def _rows(batch: list[Request]) -> list[tuple[int, Request]]:
    return [(request.id + index, request) for request in batch for index in range(request.width)]


def _completions(batch: list[Request], output: Any, width: int) -> Iterator[Completion]:
    for row, (output_id, request) in enumerate(_rows(batch)):
        ids = output.sequences[row, width:].tolist()
        if len(batch) > 1:
            ids = ids[: request.max_tokens]
        completion = Completion(id=output_id, token_ids=ids)
        if request.beam_width > 1:
            completion["cumulative_logprob"] = float(output.sequences_scores[row]) * len(ids)
        elif request.logprobs is not None:
            steps = output.logits[: request.max_tokens] if len(batch) > 1 else output.logits
            logits = torch.stack([step[row] for step in steps])
            completion["logprobs"], completion["top_logprobs"] = _logprobs(
                logits, ids, request.logprobs
            )
        yield completion


def _logprobs(
    logits: torch.Tensor, ids: list[int], count: int
) -> tuple[list[float | None], list[list[tuple[int, float]]]]:
    logprobs = logits.float().log_softmax(1)
    top = logprobs.topk(min(count, logprobs.shape[1]))
    pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    chosen: list[float | None] = [float(p[t]) for p, t in zip(logprobs, ids, strict=False)]
    return chosen, [list(zip(*pair, strict=True)) for pair in pairs]


class _Streamer:
    """Hands on each row's tokens until it has as many as it asked for."""

    def __init__(self, batch: list[Request], emit: Emit) -> None:
        self._rows, self._emit = _rows(batch), emit
        self._done = -1  # the first call brings the prompts

    def put(self, tokens: Any) -> None:
        if self._done < 0:
            self._done = 0
            return
        rows = tokens.reshape(len(self._rows), -1).tolist()
        self._emit(
            (output_id, row[: request.max_tokens - self._done])
            for (output_id, request), row in zip(self._rows, rows, strict=True)
            if request.max_tokens > self._done
        )
        self._done += len(rows[0])

    def end(self) -> None:
        pass


def static_batches(
    requests: Iterable[Request], most_rows: int, step_cost: float, context: float
) -> list[list[Request]]:
    """Cuts the requests, sorted by length, where it makes the least work.

    Work is counted in tokens: every position of every row, padding included, and `step_cost`
    more for each forward pass. No batch runs past `context`, not even its finished rows.
    """
    ordered = sorted(requests, key=lambda request: len(request.prompt) + request.max_tokens)
    # For the first n requests: the least work, and the rows of the last batch that gives it.
    best = [(0.0, 0)]
    for end in range(1, len(ordered) + 1):
        width = steps = 0
        choices = []
        for rows in range(1, min(most_rows, end) + 1):
            request = ordered[end - rows]
            width, steps = max(width, len(request.prompt)), max(steps, request.max_tokens)
            if rows > 1 and width + steps > context:
                break
            choices.append((best[end - rows][0] + rows * (width + steps) + step_cost * steps, rows))
        best.append(min(choices))
    batches = []
    end = len(ordered)
    while end:
        rows = best[end][1]
        batches.append(ordered[end - rows : end])
        end -= rows
    return batches[::-1]
