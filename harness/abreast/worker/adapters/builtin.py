"""The built-in engine of whichever abreast the target's environment has."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from abreast.engine import chat
from abreast.engine.config import EngineConfig, Refused, read_config
from abreast.engine.core import Engine
from abreast.engine.models.checkpoint import read_shape
from abreast.engine.proposers.config import SpeculativeConfig
from abreast.engine.scheduler import Scheduler
from abreast.engine.sequence import SamplingParams, Sequence

from ..device import cache_share, choose_device, choose_dtype, model_config
from ..engine import (
    FEATURES,
    STEERING,
    BadOption,
    Completion,
    Emit,
    Request,
    Setup,
    UnknownName,
    check_names,
)
from ..layers import before_items
from ..registry import EngineSpec
from ..variations import like_vllm

SPEC = EngineSpec(
    adapter="BuiltinEngine", package="abreast", has_faults=True, sources="harness/abreast"
)


class BuiltinEngine:
    package = "abreast"
    features = FEATURES | STEERING | {"prompt_logprobs", "messages"}
    features |= {"unread_tokens"} if hasattr(Scheduler, "abort") else set()  # a baseline may be old
    forks = True

    def __init__(self, options: dict[str, Any]) -> None:
        check_names(options, [*EngineConfig.model_fields, "fault"])
        if "fault" in options:
            _plant(str(options.pop("fault")))
        speculation = options.get("speculative_config") or None  # false switches it off
        if isinstance(speculation, dict):
            check_names(speculation, SpeculativeConfig.model_fields, "speculative_config.")
        self.device = choose_device(options)
        self._options: dict[str, Any] = options | {
            "device": self.device,
            "speculative_config": speculation,
        }
        with _as_bad_option():
            self._given = read_config(self._options)

    def start(self, setup: Setup) -> dict[str, Any]:
        defaults: dict[str, Any] = {
            "dtype": choose_dtype(self.device, setup.model),
            "max_model_len": setup.longest_request,
            "enable_prefix_caching": setup.prefix_caching,
            "seed": setup.seed,
        }
        if self.device == "cpu" and model_config(setup.model).get("model_type") == "llamagen":
            # Its keys are so wide that gathering them would take half of a step.
            defaults["block_size"] = setup.longest_request
        settings = defaults | self._options
        with _as_bad_option():
            settings.setdefault(
                "kv_cache_memory_bytes", self._cache_bytes(setup, settings["dtype"])
            )
            self._engine = Engine(Path(setup.model), read_config(settings))
        self._folder, self.context = Path(setup.model), self._engine.shape.context
        if self.device == "cpu":
            self.before_layers = partial(before_items, self._engine.runner.model)
        self.variations = like_vllm(settings, setup.longest_request, block_size=16)
        self.kv_capacity_tokens = self._engine.pool.size * self._engine.config.block_size
        is_chosen = self._options.keys() & {"kv_cache_memory_bytes", "num_gpu_blocks_override"}
        self.cache_is_rationed = setup.engines_loaded > 1 and not is_chosen
        in_force = self._engine.config.model_dump(exclude={"device"}, exclude_none=True)
        if speculation := self._options["speculative_config"]:
            in_force["speculative_config"] = speculation
            if speculation["method"] == "lookahead":
                self.remember = self._remember
        return in_force | {"num_gpu_blocks": self._engine.pool.size}

    def _cache_bytes(self, setup: Setup, dtype: str) -> int:
        """Room for all that can run at once, however many requests wait."""
        spare = 2 * self._given.block_size
        tokens = min(
            setup.total_tokens + setup.num_requests * spare,
            max(self._given.max_num_seqs, 256) * (setup.longest_request + spare),
        )
        per_token = read_shape(Path(setup.model)).cached_per_token * getattr(torch, dtype).itemsize
        return min(int(tokens * per_token), cache_share(self.device, setup.engines_loaded))

    def add_request(self, request: Request) -> None:
        params = SamplingParams(**request.sampling(), beam_width=request.beam_width)
        with _as_bad_option():
            prompt = chat.prompt_of(self._folder, request.messages) if request.messages else None
            self._engine.add_request(request.id, prompt or request.prompt, params)
        if request.detailed or request.beam_width:
            self._detailed[request.id] = request

    def abort(self, ids: list[int]) -> None:
        self._engine.scheduler.abort(set(ids))

    def held(self) -> dict[str, int]:
        scheduler, pool = self._engine.scheduler, self._engine.pool
        return {
            "held_requests": len(scheduler.running) + len(scheduler.waiting),
            "held_cache_ppm": math.ceil(1e6 * (pool.size - len(pool.free)) / pool.size),
        }

    def has_work(self) -> bool:
        return self._engine.has_work()

    def step(self, emit: Emit) -> None:
        step = self._engine.step()
        self._finished += [seq for seq in step.finished if seq.request_id in self._detailed]
        emit(((request + index, ids) for request, index, ids in step.new), prefill=step.prefill)

    def completions(self) -> list[Completion]:
        with _as_bad_option():
            return [self._completion(seq) for seq in self._finished]

    def _completion(self, seq: Sequence) -> Completion:
        completion = Completion(
            id=seq.request_id + seq.index, token_ids=seq.output, finish_reason=seq.finish_reason
        )
        if self._detailed[seq.request_id].detailed and self._engine.stopper.has_text:
            completion["text"] = self._engine.stopper.text(seq)
        if seq.num_top is not None:
            completion["cumulative_logprob"] = seq.cumulative_logprob
            completion["logprobs"] = [draw.logprob for draw in seq.draws]
            completion["top_logprobs"] = [list(draw.top) for draw in seq.draws]
        if seq.params.prompt_logprobs is not None:
            completion["prompt_logprobs"] = [draw.logprob for draw in seq.prompt_draws]
            completion["prompt_top_logprobs"] = [list(draw.top) for draw in seq.prompt_draws]
        if self._detailed[seq.request_id].messages:
            completion["prompt_token_ids"] = seq.tokens[: seq.prompt_len]
        return completion

    def reset(self, keep_prefix_cache: bool) -> None:
        self._engine.reset(keep_prefix_cache)
        self._detailed: dict[int, Request] = {}
        self._finished: list[Sequence] = []

    def _remember(self, prompt: list[int], output: list[int]) -> None:
        assert self._engine.speculator
        self._engine.speculator.proposer.open(prompt).extend(output)

    def counters(self) -> dict[str, int]:
        return dict(self._engine.counters)


def _plant(fault: str) -> None:
    """It stays for the life of this process, which has only the one engine."""
    from abreast.engine.faults.planting import FAULTS, plant

    if fault not in FAULTS:
        raise UnknownName("fault", fault, FAULTS)
    plant(fault)


@contextmanager
def _as_bad_option() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise BadOption(str(error)) from error
