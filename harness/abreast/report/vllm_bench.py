"""Results as `vllm bench` saves its own: a line for each case and target."""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from abreast.results.records import Trial
from abreast.results.schema import CaseRecord, Result

_PERCENTILES = (10, 25, 50, 75, 90, 99)


def render(results: Sequence[Result]) -> str:
    return "".join(json.dumps(row) + "\n" for result in results for row in _rows(result))


def _rows(result: Result) -> Iterator[dict[str, Any]]:
    for case in result.cases:
        wanted = case.settings.workload.model_dump()
        for target in result.targets:
            if not (trials := result.trials_of(case.name, target.name)):
                continue
            names = [name for name in trials[0].metrics if all(name in t.metrics for t in trials)]
            metrics = {name: fmean(trial.metrics[name] for trial in trials) for name in names}
            yield {
                "date": result.started[:19].replace("-", "").replace(":", "").replace("T", "-"),
                "backend": target.engine,
                "label": f"{target.name}: {case.name}",
                "model_id": case.model,
                "request_rate": wanted.get("request_rate") or "inf",
                "burstiness": wanted.get("burstiness", 1.0),
                "max_concurrency": wanted["concurrency"],
                **(_counts(case, trials) if case.workload.requests else {}),
                **metrics,
            }


def _counts(case: CaseRecord, trials: list[Trial]) -> dict[str, Any]:
    """The keys of `serve`, then of `throughput`, then of `latency`. Of a mean trial."""
    seconds, asked = [trial.duration_s for trial in trials], len(case.workload.requests)
    failed = round(asked * fmean(bool(o.error) for trial in trials for o in trial.outputs))
    generated = round(fmean(sum(output.count for output in trial.outputs) for trial in trials))
    return {
        "num_prompts": asked,
        "duration": fmean(seconds),
        "completed": asked - failed,
        "failed": failed,
        "total_input_tokens": case.workload.prompt_tokens,
        "total_output_tokens": generated,
        "elapsed_time": fmean(seconds),
        "num_requests": asked,
        "total_num_tokens": case.workload.prompt_tokens + generated,
        "requests_per_second": fmean(trial.metrics["request_throughput"] for trial in trials),
        "tokens_per_second": fmean(trial.metrics["total_token_throughput"] for trial in trials),
        "avg_latency": fmean(seconds),
        "latencies": seconds,
        "percentiles": {str(p): float(np.percentile(seconds, p)) for p in _PERCENTILES},
    }
