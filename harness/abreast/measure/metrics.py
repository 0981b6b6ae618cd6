"""A trial's metrics, from its token ids and timestamps."""

from collections.abc import Mapping, Sequence

import numpy as np

from abreast.measure.records import Output


def trial_metrics(
    outputs: Sequence[Output], prompt_tokens: int, duration_s: float, width: int = 1
) -> dict[str, float]:
    """`width` outputs make a request. TPOT and ITL are left out if none has a second token."""
    output_tokens = sum(len(output.token_ids) for output in outputs)
    metrics = {
        "request_throughput": len(outputs) / width / duration_s,
        "output_throughput": output_tokens / duration_s,
        "total_token_throughput": (prompt_tokens + output_tokens) / duration_s,
    }
    times = [(np.asarray(o.times_us) - o.arrival_us) / 1000 for o in outputs if o.times_us]
    gaps = np.concatenate([[], *(np.diff(stamps) for stamps in times)])
    latencies = {
        "ttft": np.array([stamps[0] for stamps in times]),
        "tpot": np.array([(t[-1] - t[0]) / (len(t) - 1) for t in times if len(t) > 1]),
        # Tokens accepted in one step arrive together, like one streamed chunk: no gap.
        "itl": gaps[gaps > 0],
        "e2el": np.array([stamps[-1] for stamps in times]),
    }
    for name, samples in latencies.items():
        if len(samples):
            metrics[f"mean_{name}_ms"] = float(np.mean(samples))
            metrics[f"median_{name}_ms"] = float(np.median(samples))
            metrics[f"p99_{name}_ms"] = float(np.percentile(samples, 99))
    return metrics


def counter_metrics(counters: Mapping[str, int], duration_s: float) -> dict[str, float]:
    """Those that only some engines give the counters for."""
    if not (sampler_us := counters.get("sampler_us")):
        return {}
    return {
        "sampler_step_ms": sampler_us / 1000 / counters["steps"],
        "sampler_share": 100 * sampler_us / 1e6 / duration_s,
    }
