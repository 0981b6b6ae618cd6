"""The metrics abreast reports. Names and definitions follow `vllm bench`."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    unit: str
    higher_is_better: bool

    def speedup(self, baseline: float, candidate: float) -> float:
        return candidate / baseline if self.higher_is_better else baseline / candidate


PERCENTILES = {"median": 50, "p90": 90, "p95": 95, "p99": 99}
_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2el": "end-to-end latency"}

METRICS = {
    "request_throughput": Metric("request throughput", "req/s", True),
    "output_throughput": Metric("output throughput", "tok/s", True),
    "total_token_throughput": Metric("total token throughput", "tok/s", True),
    "request_goodput": Metric("goodput", "req/s", True),
    "goodput_share": Metric("requests within the targets", "%", True),
    "generation_s": Metric("time to generate the codes", "s", False),
    "median_call_ms": Metric("median time per call", "ms", False),
    "mean_call_ms": Metric("mean time per call", "ms", False),
    "sampler_step_ms": Metric("sampler time per step", "ms", False),
    "sampler_share": Metric("sampler's share of a step", "%", False),
} | {
    f"{statistic}_{latency}_ms": Metric(f"{statistic} {title}", "ms", False)
    for latency, title in _LATENCIES.items()
    for statistic in ("mean", *PERCENTILES)
}


def least_samples(name: str) -> int:
    """With fewer, a percentile is little more than the largest of them."""
    percentile = PERCENTILES.get(name.partition("_")[0], 50)
    return 100 // (100 - percentile) if percentile > 50 else 0
