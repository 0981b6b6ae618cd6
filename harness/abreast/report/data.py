"""Results for other programs: a data frame, CSV, and the JSON of `vllm bench`."""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from abreast.results.findings import MATCHES
from abreast.results.records import Trial
from abreast.results.result import CaseRecord, Result

COLUMNS = [
    *("suite", "started", "case", "name", "unit", "baseline_target", "candidate_target"),
    *("baseline", "candidate", "speedup", "interval_low", "interval_high", "verdict"),
    *("baseline_spread", "candidate_spread", "rounds", "matches_baseline"),
]


def as_csv(results: Sequence[Result]) -> str:
    """Returns `frame` as CSV that no spreadsheet will run."""
    return frame(results).map(_as_text).to_csv(index=False)


def frame(results: Sequence[Result]) -> pd.DataFrame:
    """Returns a row for each case, metric and candidate."""
    rows = []
    for result in results:
        matches = {
            (check.case, check.target): check.status
            for check in result.summary.checks
            if check.name == MATCHES
        }
        for metric in result.summary.metrics:
            low, high = metric.interval or (None, None)
            row = metric.model_dump() | {
                "suite": result.suite,
                "started": result.started,
                "interval_low": low,
                "interval_high": high,
                "matches_baseline": matches.get((metric.case, metric.candidate_target or "")),
            }
            rows.append([row[column] for column in COLUMNS])
    return pd.DataFrame(rows, columns=COLUMNS)


def _as_text(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


_PERCENTILES = (10, 25, 50, 75, 90, 99)


def as_vllm_bench(results: Sequence[Result]) -> str:
    """Returns a line for each case and target, as `vllm bench` saves its own."""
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
                **(_counts(case, trials) if case.kind != "figures" else {}),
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
