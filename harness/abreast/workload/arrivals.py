"""Open-loop arrivals: when each request is due, however the engine is doing."""

import itertools
import random

from abreast.suite.settings import WorkloadSettings
from abreast.workload.requests import Workload


def with_arrivals(workload: Workload, settings: WorkloadSettings) -> Workload:
    """Of a conversation, only the first turn has a time."""
    requests = [request.model_copy() for request in workload.requests]
    firsts = [request for request in requests if request.follows is None]
    for request, seconds in zip(firsts, arrival_times(len(firsts), settings), strict=True):
        request.at_us = round(seconds * 1e6)
    return workload.having(requests)


def arrival_times(count: int, settings: WorkloadSettings) -> list[float]:
    """Gaps are gamma-distributed, and scaled to give the very rate asked, as in `vllm bench`."""
    assert settings.request_rate
    first, shape = settings.request_rate, settings.burstiness
    rise = ((settings.ramp_to or first) - first) / max(1, count - 1)
    means = [1 / (first + rise * index) for index in range(count)]
    generator = random.Random(f"arrivals {settings.seed}")
    gaps = means if shape == "inf" else [generator.gammavariate(shape, m / shape) for m in means]
    scale = sum(means) / (sum(gaps) or 1)
    return [time * scale for time in itertools.accumulate(gaps)]
