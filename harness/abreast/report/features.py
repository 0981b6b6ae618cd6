"""The tables and sentences of one feature each: serving under load, speculation, and images."""

from collections import defaultdict
from collections.abc import Iterator

from abreast.analysis.outputs import output_match
from abreast.report import method, text
from abreast.report.blocks import Table
from abreast.results.cases import CaseRecord
from abreast.results.findings import MATCHES
from abreast.results.records import Capacity
from abreast.results.result import Result
from abreast.results.summary import MetricSummary


def load_tables(result: Result) -> Iterator[Table]:
    """Yields a row for each load and target, and the steps of the search for capacity."""
    thin = {m.name: m for m in result.summary.metrics if m.samples or m.tokens_per_chunk}
    points = result.summary.loads
    names = [name for name in result.shown_metrics if any(name in p.metrics for p in points)]
    for target in dict.fromkeys(point.target for point in points):
        rows = [
            [
                point.case,
                *(text.number(point.metrics[n]) if n in point.metrics else "-" for n in names),
                ", ".join(f"{n:,} {cause}" for cause, n in point.failures.items()) or "none",
            ]
            for point in points
            if point.target == target
        ]
        headings = [text.metric_heading(name, thin.get(name)) for name in names]
        yield Table([target, *headings, "Failed"], rows, 1)
    rows = [
        [each.target, _load(each, t.rate), f"{t.requests:,}", f"{t.good_share:.0%}", _MET[t.met]]
        for each in result.summary.capacities
        for t in sorted(each.tried, key=lambda tried: tried.rate)
    ]
    is_counted = any(each.in_conversations for each in result.summary.capacities)
    load = "Conversations at once" if is_counted else "Rate (req/s)"
    yield Table(["Capacity search", load, "Requests", "Within targets", "Met"], rows, 1)


_MET = {True: "yes", False: "no"}


def capacities(result: Result) -> Iterator[str]:
    """Yields a sentence on each target's capacity."""
    case = result.cases[-1]
    for capacity in result.summary.capacities:
        who = capacity.target + method.setups(result)[case.name]
        yield f"Capacity of {who}, with {text.latency_targets(case)}: {_rate(capacity)}."


def _rate(capacity: Capacity) -> str:
    missed = [_load(capacity, rate) for rate in sorted(t.rate for t in capacity.tried if not t.met)]
    if capacity.rate is None:
        return f"not met even at {missed[0]} {capacity.unit}"
    met = f"{_load(capacity, capacity.rate)} {capacity.unit}"
    if missed:
        return f"{met} (missed at {missed[0]})"
    why = "the client could send no more" if capacity.client_limited else "the most that was tried"
    return f"at least {met} ({why})"


def _load(capacity: Capacity, load: float) -> str:
    return f"{load:,.0f}" if capacity.in_conversations else text.number(load)


_POSITIONS = 8  # shown; the result has them all


def speculation_tables(result: Result) -> Iterator[Table]:
    """Yields the speed-up by concurrency, and what each proposer achieved."""
    if result.summary.crossovers:
        yield _crossover_table(result)
    if result.summary.drafting:
        yield _drafting_table(result)


def _drafting_table(result: Result) -> Table:
    words = {"passed": "yes", "failed": "NO", "skipped": "not known"}
    lossless = {
        (check.case, check.target): words[check.status]
        for check in result.summary.checks
        if check.name == MATCHES
    }
    rows = [
        [
            row.case,
            row.target,
            lossless.get((row.case, row.target), "-"),
            " ".join(f"{share * 100:.0f}" for share in row.acceptance_by_position[:_POSITIONS]),
            f"{row.acceptance_rate:.0%}",
            f"{row.mean_accepted_length:.2f}",
            text.number(row.proposer_step_ms) if row.proposer_step_ms else "not measured",
        ]
        for row in result.summary.drafting
    ]
    headings = ["Case", "Target", "Same outputs", "Accepted by position (%)", "Acceptance rate"]
    headings += ["Mean accepted length", "Proposing (ms a step)"]
    return text.without_lone_case(result, Table(headings, rows, 4))


def _crossover_table(result: Result) -> Table:
    curves = result.summary.crossovers
    loads = sorted({load for curve in curves for load in curve.concurrency})
    rows = []
    for curve in curves:
        at = dict(zip(curve.concurrency, map(text.times, curve.speedups), strict=True))
        rows.append([curve.series, *(at.get(load, "-") for load in loads)])
    return Table(["Speed-up at a concurrency of", *map(str, loads)], rows, 1)


def crossover_sentence(result: Result) -> Iterator[str]:
    """Yields the loads at which the speed-up falls below 1."""
    by_load: dict[int | None, list[str]] = defaultdict(list)
    for curve in result.summary.crossovers:
        by_load[curve.falls_below_1_at].append(curve.series)
    never = by_load.pop(None, [])
    parts = [
        f"at a concurrency of {load} for {' and '.join(by_load[load])}"
        for load in sorted(filter(None, by_load))
    ]
    if never:
        most = max(curve.concurrency[-1] for curve in result.summary.crossovers)
        parts.append(f"at no load up to {most}" + (f" for {' and '.join(never)}" if parts else ""))
    if parts:
        yield f"The speed-up falls below 1 {'; '.join(parts)}."


def image_tables(result: Result) -> Iterator[Table]:
    """Yields a table for each candidate, laid out as LlamaGen's authors publish theirs."""
    cases = {case.name: case for case in result.cases}
    baseline = result.targets[0].name
    for candidate in text.by_candidate(result):
        metrics = [m for m in result.summary.metrics if m.candidate_target == candidate]
        rates = {m.case: m for m in metrics if m.name == "request_throughput"}
        rows = [
            _row(result, cases[metric.case], metric, rates[metric.case])
            for metric in metrics
            if metric.name == "generation_s"
        ]
        if not rows:
            continue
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
    agreement = output_match(result, case, target).agreement
    if agreement != "unjudged":
        return {"identical": "same codes", "wrong": "WRONG"}.get(agreement, "right, as judged")
    failed = {(c.case, c.name, c.target) for c in result.summary.checks if c.status == "failed"}
    return "DIFFER" if (case.name, MATCHES, target) in failed else "not judged"


def _count(parameters: int) -> str:
    for unit, size, decimals in (("B", 1e9, 1), ("M", 1e6, 0)):
        if parameters >= size:
            return f"{parameters / size:.{decimals}f}{unit}"
    return f"{parameters:,}"
