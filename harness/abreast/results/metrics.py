"""The metrics, and a trial's values of them. Names and definitions follow `vllm bench`."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abreast.results.records import Launch, Output, Trial


class Metric(NamedTuple):
    """How a metric is shown and compared."""

    title: str
    unit: str
    higher_is_better: bool
    may_be_zero: bool = False  # for any other, 0 means that it was not measured
    margin: float = 0  # the least that it is gated at
    trifle: float = 0  # in its unit, the least change that it is gated at
    of_launch: bool = False  # the same in all trials of a launch
    is_cost: bool = False  # it fails a gate only when it is shown to be past its margin
    is_count: bool = False  # it has no noise wherever all launches agree on it

    @property
    def is_speed(self) -> bool:
        """Whether "slower" and "as fast" make sense of it."""
        return not self.is_count and self.unit != "MiB"

    def speedup(self, baseline: float, candidate: float) -> float:
        """Returns a ratio that is above 1 when the candidate is better."""
        return candidate / baseline if self.higher_is_better else baseline / candidate


GROWTH, WAIT, HIT_RATE = "memory_growth_mib", "conversation_wait_s", "cache_hit_rate"
PERCENTILES = {"median": 50, "p90": 90, "p95": 95, "p99": 99}
_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2el": "end-to-end latency"}

METRICS = {
    "request_throughput": Metric("request throughput", "req/s", True),
    "output_throughput": Metric("output throughput", "tok/s", True),
    "total_token_throughput": Metric("total token throughput", "tok/s", True),
    "request_goodput": Metric("goodput", "req/s", True, may_be_zero=True),
    "goodput_share": Metric("requests within the targets", "%", True, may_be_zero=True),
    WAIT: Metric("mean wait in a conversation", "s", False),
    "median_conversation_s": Metric("median time of a conversation", "s", False),
    HIT_RATE: Metric("cache hit rate", "%", True, margin=0.05, is_cost=True, is_count=True),
    "generation_s": Metric("time to generate the codes", "s", False),
    "median_call_ms": Metric("median time per call", "ms", False),
    "mean_call_ms": Metric("mean time per call", "ms", False),
    "sampler_step_ms": Metric("sampler time per step", "ms", False),
    "sampler_share": Metric("sampler's share of a step", "%", False),
    # A tenth of a small process on the thin twin is 8 MiB, which no deployment would miss.
    "peak_memory_mib": Metric("peak memory", "MiB", False, margin=0.10, trifle=32, is_cost=True),
    # Allocators move by about a MiB between passes, so less than that counts as one.
    GROWTH: Metric("rounded-up memory growth", "MiB", False, margin=0.5, trifle=2, is_cost=True),
    "startup_s": Metric("start-up", "s", False, margin=0.25, of_launch=True, is_cost=True),
    "kv_capacity_tokens": Metric(
        "KV capacity", "tokens", True, of_launch=True, is_cost=True, is_count=True
    ),
    "mean_accepted_length": Metric("mean accepted length", "tokens", True, is_count=True),
} | {
    f"{statistic}_{latency}_ms": Metric(f"{statistic} {title}", "ms", False)
    for latency, title in _LATENCIES.items()
    for statistic in ("mean", *PERCENTILES)
}

# What a survey counts, in the plural. Unlike a time, each is the same in every pass.
COUNTS = {
    "steps": "steps",
    "computed_tokens": "tokens computed",
    "prompt_chunks": "chunks of prompts",
    "cached_prompt_tokens": "tokens from the cache",
    "preemptions": "preemptions",
    "accepted_tokens": "accepted draft tokens",
    "constrained_steps": "steps under a grammar",
    "tool_calls": "tool calls",
    "vectors": "vectors or scores",
    "lora_requests": "requests with an adapter",
    "encoded_images": "images encoded",
    "aborts": "aborted requests",
    "waiting_requests": "requests that waited throughout",
    "added_calls": "calls a step that the sampling settings add",
    "operator_calls": "operator calls",
    "allocated_bytes": "bytes allocated",
    "python_calls": "Python calls",
    "syncs": "waits for the GPU",
    "graph_launches": "CUDA graph launches",
}


def least_samples(name: str) -> int:
    """Returns how many samples a percentile needs to be more than their largest."""
    percentile = PERCENTILES.get(name.partition("_")[0], 50)
    return 100 // (100 - percentile) if percentile > 50 else 0


def trial_metrics(
    outputs: Sequence[Output], prompt_tokens: int, duration_s: float, width: int = 1
) -> dict[str, float]:
    """Returns throughputs and latencies. `width` outputs make one request."""
    output_tokens = sum(output.count for output in outputs)
    failed = sum(bool(output.error) for output in outputs)
    metrics = {
        "request_throughput": (len(outputs) - failed) / width / duration_s,
        "output_throughput": output_tokens / duration_s,
        "total_token_throughput": (prompt_tokens + output_tokens) / duration_s,
    }
    for name, samples in latencies_ms(outputs).items():
        if len(samples):
            # Left out, a failure would flatter every latency. So it ranks as the worst.
            worst = duration_s * 1000 if name in ("ttft", "e2el") else samples.max()
            charged = np.append(samples, [worst] * failed)
            metrics[f"mean_{name}_ms"] = float(np.mean(charged))
            figures = np.percentile(charged, list(PERCENTILES.values())).tolist()
            metrics |= {f"{p}_{name}_ms": v for p, v in zip(PERCENTILES, figures, strict=True)}
    return metrics


def mean_metrics(trials: Sequence[Trial]) -> dict[str, float]:
    """Returns the mean of each metric that all these trials have."""
    shared = sorted(set(METRICS).intersection(*(trial.metrics for trial in trials)))
    return {name: fmean(trial.metrics[name] for trial in trials) for name in shared}


def latencies_ms(outputs: Sequence[Output]) -> dict[str, NDArray[np.float64]]:
    """Returns the samples of each kind of latency."""
    times = [(np.asarray(o.times_us) - o.arrival_us) / 1000 for o in outputs if o.times_us]
    gaps = np.concatenate([[], *(np.diff(stamps) for stamps in times)])
    return {
        "ttft": np.array([stamps[0] for stamps in times]),
        "tpot": np.array([(t[-1] - t[0]) / (len(t) - 1) for t in times if len(t) > 1]),
        # Tokens accepted in one step arrive together, like one streamed chunk: no gap.
        "itl": gaps[gaps > 0],
        "e2el": np.array([stamps[-1] for stamps in times]),
    }


def goodput_metrics(
    outputs: Sequence[Output], limits_ms: Mapping[str, float], duration_s: float, width: int
) -> dict[str, float]:
    """Returns the rate and share of requests that succeeded within every limit."""

    def is_good(output: Output) -> bool:
        if not (times := output.times_us):
            return False
        own_us = {
            "ttft": times[0] - output.arrival_us,
            "tpot": (times[-1] - times[0]) / max(1, len(times) - 1),
            "e2el": times[-1] - output.arrival_us,
        }
        return all(own_us[name] <= limit * 1000 for name, limit in limits_ms.items())

    if not limits_ms:
        return {}
    # A request whose answer was not to be read has no latency.
    starts = [n for n in range(0, len(outputs), width) if outputs[n].times_us or outputs[n].error]
    good = sum(all(map(is_good, outputs[start : start + width])) for start in starts)
    share = 100 * good / max(1, len(starts))
    return {"request_goodput": good / duration_s, "goodput_share": share}


def counter_metrics(counters: Mapping[str, int], duration_s: float) -> dict[str, float]:
    """Returns the metrics that only some engines give the counters for."""
    metrics = {}
    if sampler_us := counters.get("sampler_us"):
        metrics["sampler_step_ms"] = sampler_us / 1000 / counters["steps"]
        metrics["sampler_share"] = 100 * sampler_us / 1e6 / duration_s
    if drafts := counters.get("drafts"):
        metrics["mean_accepted_length"] = 1 + counters.get("accepted_tokens", 0) / drafts
    return metrics


def cost_metrics(trial: Trial, launch: Launch) -> dict[str, float]:
    """Returns what an engine takes besides time for its tokens, as far as that is known."""
    costs = {
        "peak_memory_mib": (trial.peak_device_memory_bytes or trial.peak_memory_bytes) / 2**20,
        "startup_s": launch.startup_s,
        "kv_capacity_tokens": launch.kv_capacity_tokens,
    }
    return {name: value for name, value in costs.items() if value}
