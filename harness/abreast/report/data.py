"""Results for other programs: a data frame, CSV, JUnit XML and the JSON of `vllm bench`."""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from abreast.kinds import KINDS
from abreast.report import quality, text
from abreast.results.cases import CaseRecord
from abreast.results.findings import MATCHES
from abreast.results.records import Trial
from abreast.results.result import Result
from abreast.results.summary import MetricSummary, Obligation
from abreast.system.text import printable

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = [
    *("suite", "started", "case", "name", "unit", "baseline_target", "candidate_target"),
    *("baseline", "candidate", "speedup", "interval_low", "interval_high", "verdict"),
    *("baseline_spread", "candidate_spread", "rounds", "matches_baseline"),
]


def as_csv(results: Sequence[Result]) -> str:
    """Returns `frame` as CSV that no spreadsheet will run."""
    return frame(results).map(_as_text).to_csv(index=False)


def frame(results: Sequence[Result]) -> "DataFrame":
    """Returns a row for each case, metric and candidate."""
    from pandas import DataFrame  # which the reports of every command can do without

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
    return DataFrame(rows, columns=COLUMNS)


def _as_text(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(cell)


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
                **(_counts(case, trials) if KINDS[case.kind].has_outputs else {}),
                **metrics,
            }


def _counts(case: CaseRecord, trials: list[Trial]) -> dict[str, Any]:
    """Returns a mean trial under the keys of `vllm bench serve`, `throughput` and `latency`."""
    seconds, asked = [trial.duration_s for trial in trials], len(case.workload.requests)
    failed = round(asked * fmean(bool(o.error) for trial in trials for o in trial.outputs))
    counts = (sum(output.count for output in trial.outputs) for trial in trials)
    generated = round(fmean(counts)) if KINDS[case.kind].has_tokens else 0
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


_HEADER = f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {text.MARK} -->\n'
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Test(NamedTuple):
    case: str
    name: str
    outcome: str | None  # the tag under <testcase>; None passes
    message: str


def as_junit(results: Sequence[Result]) -> str:
    """Returns a test for each obligation, and a skipped one for whatever is not gated."""
    root = ElementTree.Element("testsuites", name="abreast")
    for result in results:
        tests = list(_tests(result))
        counts = {key: str(sum(t.outcome == tag for t in tests)) for key, tag in _COUNTS.items()}
        name = _clean(result.suite)
        suite = ElementTree.SubElement(
            root, "testsuite", counts, name=name, tests=str(len(tests)), timestamp=result.started
        )
        for test in tests:
            classname = f"abreast.{name}.{_clean(test.case)}"
            node = ElementTree.SubElement(
                suite, "testcase", classname=classname, name=_clean(test.name)
            )
            if test.outcome:
                ElementTree.SubElement(node, test.outcome, message=_clean(test.message))
            ElementTree.SubElement(node, "system-out").text = _clean(test.message)
    ElementTree.indent(root)
    return _HEADER + ElementTree.tostring(root, encoding="unicode") + "\n"


def _tests(result: Result) -> Iterator[_Test]:
    summary, subject = result.summary, result.targets[0 if result.kind == "check" else -1].name
    tags = {_tag(each) for each in summary.that_are("unknown")}
    outcome = min(filter(None, tags), default=None) if summary.verdict == "inconclusive" else None
    words = " ".join([f"{result.status}.", *summary.warnings])
    yield _Test("run", "measurement", "error" if summary.verdict == "error" else outcome, words)
    commands = {(c.case, c.name): f". {c.evidence.command}" for c in summary.checks if c.evidence}
    for each in summary.obligations:
        message = f"{each.state}: {each.reason}{commands.get((each.scenario, each.name), '')}"
        # Once the verdict is settled, what is left unknown fails nothing more.
        is_moot = each.state == "unknown" and summary.verdict != "inconclusive"
        yield _Test(
            each.scenario, f"{each.name} [{subject}]", "skipped" if is_moot else _tag(each), message
        )
    owed = {(each.scenario, each.name, subject) for each in summary.obligations}
    for metric in text.shown_metrics(result):
        if (
            metric.case,
            metric.name,
            target := metric.candidate_target or metric.baseline_target,
        ) not in owed:
            yield _Test(metric.case, f"{metric.name} [{target}]", "skipped", _figures(metric))
    for row in summary.quality if not result.is_gate else ():
        yield _Test(row.case, row.name, None, quality.clause(row))
    for check in (c for c in summary.checks if (c.case, c.name, c.target) not in owed):
        outcome = "failure" if check.counts else None if check.status == "passed" else "skipped"
        yield _Test(
            check.case, f"{check.name} [{check.target}]", outcome, f"not gated: {check.detail}"
        )


def _tag(obligation: Obligation) -> str | None:
    if obligation.state == "held":
        return None
    return "skipped" if obligation.state == "excused" or obligation.allowed else "failure"


def _figures(metric: MetricSummary) -> str:
    figures = f"{text.number(metric.baseline)} {metric.unit}"
    if metric.candidate is not None and metric.speedup is not None:
        moved = text.signed(text.change_in(metric, metric.speedup))
        figures = f"{metric.verdict}: {figures} became {text.number(metric.candidate)}, {moved}"
        figures += f" ({text.bounds(metric)})" if metric.interval else ""
    return f"not gated: {figures}"


def _clean(words: str) -> str:
    """XML has no way to hold these two, nor control characters."""
    return printable(words).replace("\ufffe", "?").replace("\uffff", "?")
