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
            # The cache takes whatever is left, so with it the peak would always be the same.
            runner = worker.model_runner
            layers = (each if isinstance(each, list) else [each] for each in runner.kv_caches)
            storages = [tensor.untyped_storage() for layer in layers for tensor in layer]
            cache = sum({each.data_ptr(): each.nbytes() for each in storages}.values())
            # From 0.34, it may be mapped outside torch's allocator.
            is_outside = getattr(runner, "extensible_kv_cache", None) is not None
            return int(torch.cuda.max_memory_allocated() - (0 if is_outside else cache))

        return sum(self._on_each(peak)) if self._on_gpu else None


class Unreachable:
    """Those of a core in another process, which takes no functions. Their peak stays unknown."""

    def synchronize(self) -> None: ...

    def reset_peak_memory(self) -> None: ...

    def peak_memory(self) -> None: ...
