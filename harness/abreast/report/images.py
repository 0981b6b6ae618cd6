"""Image generation's table, laid out as LlamaGen's authors publish theirs."""

from collections.abc import Iterator

from abreast.report import text
from abreast.report.blocks import Table
from abreast.report.tables import by_candidate
from abreast.results.findings import MATCHES
from abreast.results.result import CaseRecord, Result
from abreast.results.summary import MetricSummary
from abreast.verdict.outputs import output_match


def tables(result: Result) -> Iterator[Table]:
    cases = {case.name: case for case in result.cases}
    baseline = result.targets[0].name
    for candidate in by_candidate(result):
        own = [m for m in result.summary.metrics if m.candidate_target == candidate]
        rates = {m.case: m for m in own if m.name == "request_throughput"}
        rows = [
            _row(result, cases[metric.case], metric, rates[metric.case])
            for metric in own
            if metric.name == "generation_s"
        ]
        headings = ["Model", "Parameters", f"{baseline} (s)"]
        headings += [f"{candidate} (s)", "Speed-up", "95% interval"] if candidate else []
        headings += ["Images/s", "Decode (s)", *(["Outputs"] if candidate else [])]
        yield Table(headings, rows, 1)


def _row(result: Result, case: CaseRecord, time: MetricSummary, rate: MetricSummary) -> list[str]:
    assert case.image
    target = time.candidate_target or time.baseline_target
    picture = next((p for p in result.pictures if (p.case, p.target) == (case.name, target)), None)
    alike = sum(other.model == case.model for other in result.cases) > 1
    row = [case.name if alike else case.model, _count(case.image.parameters)]
    row.append(text.number(time.baseline))
    if time.candidate and time.speedup:
        row += [text.number(time.candidate), text.times(time.speedup), text.interval(time.interval)]
    row.append(" → ".join(text.number(r) for r in (rate.baseline, rate.candidate) if r))
    row.append(text.number(picture.decode_s) if picture else "-")
    if time.candidate:
        row.append(_outputs(result, case, target))
        if picture:
            apart = picture.mean_pixel_difference
            row[-1] += f"; pixels differ by {apart:.3g} of 255" if apart else "; same pixels"
    return row


def _outputs(result: Result, case: CaseRecord, target: str) -> str:
    match = output_match(result, case, target)
    if match.agreement != "unjudged":
        return {"identical": "same codes", "wrong": "WRONG"}.get(
            match.agreement, "right, as judged"
        )
    rows = (
        c
        for c in result.summary.checks
        if (c.case, c.name, c.target) == (case.name, MATCHES, target)
    )
    return "DIFFER" if any(row.status == "failed" for row in rows) else "not judged"


def _count(parameters: int) -> str:
    for unit, size, decimals in (("B", 1e9, 1), ("M", 1e6, 0)):
        if parameters >= size:
            return f"{parameters / size:.{decimals}f}{unit}"
    return f"{parameters:,}"
