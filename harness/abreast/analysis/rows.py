"""All the rows and figures of a summary. The gate then draws the verdict from them."""

from collections.abc import Collection
from typing import TypeVar

from abreast.analysis.conversations import conversation_figures
from abreast.analysis.explanations import crossovers, drafting, explain, load_points
from abreast.analysis.outputs import check_rows, did_other_work
from abreast.analysis.quality import quality_rows
from abreast.analysis.ranking import rankings
from abreast.analysis.speed import by_launch, by_round
from abreast.analysis.warnings import doubts
from abreast.results.findings import MEASURED
from abreast.results.result import Result
from abreast.results.summary import CaseSummary, CheckSummary, MetricSummary, Summary

_Row = TypeVar("_Row", bound=MetricSummary | CheckSummary | CaseSummary)


def summarise(result: Result, changed: Collection[str] | None = None) -> Summary:
    """Returns the summary of a result's records, with no verdict yet.

    If only some cases have `changed` since `result.summary`, the others' rows are taken from it.
    """
    summary = _rows(result, changed)
    summary.capacities, summary.emulated = result.capacities, not result.can.is_timed
    summary.work, summary.coverage = result.work, result.coverage
    blamed = (each for found in result.attributions for each in found.functions)
    summary.blame = sorted(blamed, key=lambda each: -each.added_s)
    summary.quality = list(quality_rows(result))
    warnings = list(result.notices)
    if result.status != "running":
        summary.drafting = [row for case in result.cases for row in drafting(result, case.name)]
        summary.loads = list(load_points(result))
        summary.conversations = list(conversation_figures(result))
        summary.rankings = list(rankings(result))
        summary.crossovers = [] if summary.loads else crossovers(result, summary.metrics)
        warnings += doubts(result, summary)
    summary.warnings = warnings
    return summary


def _rows(result: Result, changed: Collection[str] | None) -> Summary:
    new, skips = Summary(verdict="error"), {skip.case: skip for skip in reversed(result.skips)}
    fresh = {case.name: case for case in result.cases if changed is None or case.name in changed}
    for name, case in fresh.items():
        if skip := skips.get(name):
            row = CheckSummary(**dict(skip), name=MEASURED, status="skipped", detail=skip.reason)
            new.checks += [row, *check_rows(result, case)]  # checks run on an untimed main scenario
            continue
        new.checks += (checks := check_rows(result, case))
        if result.kind != "compare":
            new.metrics += by_round(result, case)
        elif result.trials and case.is_timed:
            new.metrics += by_launch(result, case, same_work=not did_other_work(checks))
            new.cases += explain(result, case)
    order = {case.name: place for place, case in enumerate(result.cases)}

    def joined(old: list[_Row], rows: list[_Row]) -> list[_Row]:
        kept = (row for row in old if row.case not in fresh)
        return sorted([*kept, *rows], key=lambda row: order[row.case])

    new.metrics = joined(result.summary.metrics, new.metrics)
    new.checks = joined(result.summary.checks, new.checks)
    new.cases = joined(result.summary.cases, new.cases)
    return new
