"""Image generation's table, laid out as LlamaGen's authors publish theirs."""

from collections.abc import Iterator

from abreast.report import text
from abreast.report.tables import Table, by_candidate
from abreast.results.schema import CaseRecord, MetricSummary, Result
from abreast.system.text import counted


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
    for check in result.summary.checks:
        if (check.case, check.target, check.name) == (case.name, target, "matches-baseline"):
            if check.status == "passed":
                return "right, as judged" if ";" in check.detail else "same codes"
            if check.status == "failed":
                return "WRONG" if check.evidence else "DIFFER"
    return "not judged"


def _count(parameters: int) -> str:
    for unit, size, decimals in (("B", 1e9, 1), ("M", 1e6, 0)):
        if parameters >= size:
            return f"{parameters / size:.{decimals}f}{unit}"
    return f"{parameters:,}"


def workload(case: CaseRecord) -> str:
    assert case.image
    image, requests = case.image, case.workload.requests
    cut = requests[0].max_tokens < image.grid**2
    return (
        f"{case.model}, {counted(len(requests), 'image')} of "
        f"{image.grid} by {image.grid} codes"
        + (f" (only the first {requests[0].max_tokens} are generated)" if cut else "")
        + (f", guidance {image.cfg_scale:g}" if image.cfg_scale > 1 else ", no guidance")
    )
