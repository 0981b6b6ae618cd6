"""vLLM's proposer, under either model runner: what it costs, and how long its drafts really are."""

import time
from typing import Any

import torch

from .scheduling import DraftLength, ngram_draft_length


def proposer_of(worker: Any) -> Any:
    """Returns the V2 runner's speculator or the V1 runner's drafter, or None."""
    runner = worker.model_runner
    return getattr(runner, "speculator", None) or getattr(runner, "drafter", None)


def without_padding(speculation: Any, speculator: Any) -> DraftLength | None:
    """Returns the rule for the lengths of a V2 speculator's drafts, if it pads them."""
    if hasattr(speculator, "drafted"):  # our Lookahead
        speculator.drafted = lengths = dict[tuple[str, int], int]()
        return lambda request, length: lengths.get((request.request_id, length), 0)
    if speculation.method not in ("ngram", "ngram_gpu"):
        return None
    sizes = speculation.prompt_lookup_min, speculation.prompt_lookup_max
    return lambda request, length: ngram_draft_length(request.all_token_ids[:length], *sizes)


class ProposerTimer:
    """Times each call of `propose`: by the host's clock, or by events if it works on a GPU."""

    def __init__(self, proposer: Any, on_gpu: bool) -> None:
        self._propose, proposer.propose = proposer.propose, self._timing
        self._on_gpu = on_gpu
        self._spans: list[tuple[Any, Any]] = []

    def reset(self) -> None:
        self._spans.clear()

    def counters(self) -> dict[str, int]:
        """Returns the time since the last reset, or nothing if it was never called."""
        if self._on_gpu:
            times_us = [began.elapsed_time(ended) * 1000 for began, ended in self._spans]
        else:
            times_us = [(ended - began) / 1000 for began, ended in self._spans]
        return {"proposer_us": round(sum(times_us))} if times_us else {}

    def _timing(self, *arguments: Any, **named: Any) -> Any:
        began = self._now()
        drafts = self._propose(*arguments, **named)
        self._spans.append((began, self._now()))
        return drafts

    def _now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter_ns()
        (event := torch.cuda.Event(enable_timing=True)).record()
        return event
