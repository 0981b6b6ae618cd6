"""The timed region: one pass of a workload through an engine."""

import gc
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import device
from .engine import Engine, Request

_PROGRESS_EVERY_NS = 1_000_000_000


class _Recorder:
    """Stamps tokens as they come. It runs inside the timed region, so it does little."""

    def __init__(self, count: int, progress: Callable[[int], None]) -> None:
        self.token_ids: list[list[int]] = [[] for _ in range(count)]
        self.times_us: list[list[int]] = [[] for _ in range(count)]
        self.steps = 0
        self._tokens = 0
        self._progress = progress
        self.start = self._reported_at = time.perf_counter_ns()

    def emit(self, new: Iterable[tuple[int, Sequence[int]]]) -> None:
        now = time.perf_counter_ns()
        stamp = (now - self.start) // 1000
        before = self._tokens
        for index, ids in new:
            self.token_ids[index] += ids
            self.times_us[index] += [stamp] * len(ids)
            self._tokens += len(ids)
        self.steps += 1
        # Only new tokens count as a sign of life, so an engine that spins in place times out.
        if self._tokens > before and now - self._reported_at > _PROGRESS_EVERY_NS:
            self._reported_at = now
            self._progress(self._tokens)


def run_trial(
    engine: Engine,
    requests: Sequence[Request],
    keep_prefix_cache: bool,
    progress: Callable[[int], None],
) -> dict[str, Any]:
    engine.reset(keep_prefix_cache)
    gc.collect()  # the last trial's garbage is not this one's cost
    device.synchronize(engine.device)
    device.reset_peak_memory(engine.device)

    recorder = _Recorder(len(requests), progress)
    for request in requests:
        engine.add_request(request)
    while engine.has_work():
        engine.step(recorder.emit)
    device.synchronize(engine.device)
    end = time.perf_counter_ns()

    return {
        "duration_s": (end - recorder.start) / 1e9,
        "peak_memory_bytes": device.peak_host_memory(),
        "peak_device_memory_bytes": device.peak_device_memory(engine.device),
        "counters": {"steps": recorder.steps, **engine.counters()},
        "outputs": [
            {"token_ids": ids, "times_us": times}
            for ids, times in zip(recorder.token_ids, recorder.times_us, strict=True)
        ],
    }
