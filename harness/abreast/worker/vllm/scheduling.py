"""What vLLM's scheduler does, counted without its statistics, which would slow every step."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ..variations import count_draft

# From a request and the number of its tokens so far, to the length of the draft made then.
DraftLength = Callable[[Any, int], int]


class SchedulerWatch:
    """Follows each batch from its scheduling to its output.

    Under asynchronous scheduling, a step schedules one batch and returns the one before it.
    """

    def __init__(self, scheduler: Any, unpadded: DraftLength | None = None) -> None:
        """`unpadded` is for a proposer that fills every draft up to its full length."""
        self._scheduler, self._unpadded = scheduler, unpadded
        self._schedule, scheduler.schedule = scheduler.schedule, self._scheduling
        self._update, scheduler.update_from_output = scheduler.update_from_output, self._updating
        self._preempt, scheduler._preempt_request = scheduler._preempt_request, self._preempting
        self.in_flight: dict[int, bool] = {}  # by batch, whether it left a prompt unfinished
        self.returned: list[bool] = []  # the same, of the batches that have come back
        self.reset()

    def reset(self) -> None:
        self.returned.clear()
        self._counts: Counter[str] = Counter()
        self._verified: list[tuple[Any, int, int, int]] = []

    def counters(self) -> Counter[str]:
        """Returns the counts since the last reset. Padding is neither drafted nor accepted."""
        counters = +self._counts
        for request, length, drafted, accepted in self._verified:
            if self._unpadded:
                drafted = min(drafted, self._unpadded(request, length))
            count_draft(counters, drafted, min(drafted, accepted))
        return counters

    def held(self) -> dict[str, int]:
        """Returns what the scheduler holds now."""
        usage = math.ceil(1e6 * self._scheduler.kv_cache_manager.usage)
        return {"held_requests": len(self._scheduler.requests), "held_cache_ppm": usage}

    def _scheduling(self, *arguments: Any, **named: Any) -> Any:
        batch, requests = self._schedule(*arguments, **named), self._scheduler.requests
        if names := batch.num_scheduled_tokens:
            self.in_flight[id(batch)] = any(requests[name].is_prefill_chunk for name in names)
            self._counts["computed_tokens"] += batch.total_num_scheduled_tokens
            self._counts["constrained_steps"] += batch.has_structured_output_requests
            self._counts["encoded_images"] += sum(map(len, batch.scheduled_encoder_inputs.values()))
            for new in batch.scheduled_new_reqs:
                self._counts["lora_requests"] += new.lora_request is not None
        return batch

    def _updating(self, batch: Any, output: Any) -> Any:
        if id(batch) in self.in_flight:
            self.returned.append(self.in_flight.pop(id(batch)))
        if drafts := batch.scheduled_spec_decode_tokens:
            for name, tokens in zip(output.req_ids, output.sampled_token_ids, strict=False):
                request = self._scheduler.requests.get(name)  # it may have ended meanwhile
                if tokens and name in drafts and request and not request.is_finished():
                    sizes = request.num_tokens, len(drafts[name]), len(tokens) - 1
                    self._verified.append((request, *sizes))
        return self._update(batch, output)

    def _preempting(self, *arguments: Any, **named: Any) -> Any:
        self._counts["preemptions"] += 1
        return self._preempt(*arguments, **named)


def ngram_draft_length(tokens: Sequence[int], shortest: int, longest: int) -> int:
    """Returns how many tokens follow the last earlier match of the longest suffix that has one.

    That is all that the V2 runner's n-gram proposer can draft. It is worked out after a trial,
    since asking the device would slow each step.
    """
    size = (packed := array("q", tokens)).itemsize
    text = packed.tobytes()
    for count in range(min(longest, len(tokens) - 1), shortest - 1, -1):
        suffix, end = text[-count * size :], len(text) - size
        while (start := text.rfind(suffix, 0, end)) >= 0:
            if start % size == 0:
                return len(tokens) - start // size - count
            end = start + len(suffix) - 1
    return 0
