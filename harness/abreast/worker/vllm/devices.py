"""The devices of all vLLM's workers, in whichever processes those run."""

from collections.abc import Callable
from typing import Any

import torch


class WorkerDevices:
    """The functions are nested so that they travel by value: a worker cannot import this file."""

    def __init__(self, on_each_worker: Callable[[Callable[[Any], Any]], list[Any]], on_gpu: bool):
        self._on_each, self._on_gpu = on_each_worker, on_gpu

    def synchronize(self) -> None:
        # A worker takes its calls in order, so on a CPU an answer alone shows that it is idle.
        self._on_each((lambda _: torch.cuda.synchronize()) if self._on_gpu else lambda _: None)

    def reset_peak_memory(self) -> None:
        if self._on_gpu:
            self._on_each(lambda _: torch.cuda.reset_peak_memory_stats())

    def peak_memory(self) -> int | None:
        def peak(worker: Any) -> int:
            # From 0.34, the KV cache is mapped outside torch's allocator.
            cache = getattr(worker.model_runner, "extensible_kv_cache", None)
            return int(torch.cuda.max_memory_allocated() + (cache.physical_bytes if cache else 0))

        return sum(self._on_each(peak)) if self._on_gpu else None


class Unreachable:
    """Those of a core in another process, which takes no functions. Their peak stays unknown."""

    def synchronize(self) -> None: ...

    def reset_peak_memory(self) -> None: ...

    def peak_memory(self) -> None: ...
