"""The counters that speculation's figures are made from, for engines that keep none."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any


def count_draft(counters: Counter[str], drafted: int, accepted: int) -> None:
    if drafted:
        counters.update(drafts=1, draft_tokens=drafted, accepted_tokens=accepted)
        counters.update(f"accepted_at_{place}" for place in range(1, accepted + 1))


def timed(propose: Callable[..., Any], counters: Counter[str]) -> Callable[..., Any]:
    def timing(*arguments: Any, **named: Any) -> Any:
        began = time.perf_counter_ns()
        drafts = propose(*arguments, **named)
        counters["proposer_us"] += (time.perf_counter_ns() - began) // 1000
        return drafts

    return timing
