"""Speculation's own tables, and the crossover as a sentence, a table and a plot."""

from collections import defaultdict
from collections.abc import Iterator

from abreast.report import text
from abreast.report.blocks import Table
from abreast.report.tables import without_lone_case
from abreast.results.findings import MATCHES
from abreast.results.result import Result

_POSITIONS = 8  # shown; the result has them all


def tables(result: Result) -> Iterator[Table]:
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
            own.case,
            own.target,
            lossless.get((own.case, own.target), "-"),
            " ".join(f"{share * 100:.0f}" for share in own.acceptance_by_position[:_POSITIONS]),
            f"{own.acceptance_rate:.0%}",
            f"{own.mean_accepted_length:.2f}",
            text.number(own.proposer_step_ms),
        ]
        for own in result.summary.drafting
    ]
    headings = ["Case", "Target", "Same outputs", "Accepted by position (%)", "Acceptance rate"]
    headings += ["Mean accepted length", "Proposing (ms a step)"]
    return without_lone_case(result, Table(headings, rows, 4))


def _crossover_table(result: Result) -> Table:
    curves = result.summary.crossovers
    loads = sorted({load for curve in curves for load in curve.concurrency})
    rows = []
    for curve in curves:
        at = dict(zip(curve.concurrency, map(text.times, curve.speedups), strict=True))
        rows.append([curve.series, *(at.get(load, "-") for load in loads)])
    return Table(["Speed-up at a concurrency of", *map(str, loads)], rows, 1)


def crossover_sentence(result: Result) -> Iterator[str]:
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
