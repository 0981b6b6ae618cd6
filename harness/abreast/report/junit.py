"""Results as JUnit XML: a test for each metric and check, failed only where the gate failed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from abreast.report import text
from abreast.report.tables import shown_metrics
from abreast.results.result import Result
from abreast.results.summary import MetricSummary
from abreast.stats.sequential import clears
from abreast.system.text import printable
from abreast.verdict.summariser import exit_code

_HEADER = f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {text.MARK} -->\n'
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Test(NamedTuple):
    case: str
    name: str
    outcome: str | None  # the tag under <testcase>; None passes
    message: str


def render(results: Sequence[Result]) -> str:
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
    summary = result.summary
    outcome = "error" if summary.verdict == "error" else None
    if summary.verdict == "inconclusive":
        outcome = "failure" if exit_code(result) else "skipped"
    yield _Test("run", "measurement", outcome, " ".join([f"{result.status}.", *summary.warnings]))
    for metric in shown_metrics(result):
        name = f"{metric.name} [{metric.candidate_target or metric.baseline_target}]"
        yield _Test(metric.case, name, _outcome(result, metric), _figures(metric))
    for check in summary.checks:
        outcome = {"passed": None, "failed": "failure" if check.gated else "skipped"}.get(
            check.status, "skipped"
        )
        note = "" if check.gated else f"{check.excuse or 'not gated'}: "
        message = note + check.detail + (f". {check.evidence.command}" if check.evidence else "")
        yield _Test(check.case, f"{check.name} [{check.target}]", outcome, message)


def _outcome(result: Result, metric: MetricSummary) -> str | None:
    if not metric.gated:
        return "skipped"
    if metric.verdict == "slower":
        return "failure"
    return None if clears(metric.interval, result.margin) else "skipped"


def _figures(metric: MetricSummary) -> str:
    figures = f"{text.number(metric.baseline)} {metric.unit}"
    if metric.candidate is not None and metric.speedup is not None:
        moved = text.signed(text.change_in(metric, metric.speedup))
        figures = f"{metric.verdict}: {figures} became {text.number(metric.candidate)}, {moved}" + (
            f" ({text.bounds(metric)})" if metric.interval else ""
        )
    return figures if metric.gated else f"not gated: {figures}"


def _clean(words: str) -> str:
    """XML has no way to hold these two, nor control characters."""
    return printable(words).replace("\ufffe", "?").replace("\uffff", "?")
