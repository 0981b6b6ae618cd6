"""Results as CSV: a row for each case, metric and candidate."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from abreast.results.schema import Result

COLUMNS = [
    *("suite", "started", "case", "name", "unit", "baseline_target", "candidate_target"),
    *("baseline", "candidate", "speedup", "interval_low", "interval_high", "verdict"),
    *("baseline_spread", "candidate_spread", "rounds", "matches_baseline"),
]


def render(results: Sequence[Result]) -> str:
    return frame(results).map(_as_text).to_csv(index=False)


def frame(results: Sequence[Result]) -> pd.DataFrame:
    rows = []
    for result in results:
        matches = {
            (check.case, check.target): check.status
            for check in result.summary.checks
            if check.name == "matches-baseline"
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
