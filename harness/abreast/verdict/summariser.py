"""The one author of a summary, of its verdict, and of the exit code that goes with it."""

from collections.abc import Collection
from typing import TypeVar

from abreast.results.findings import MATCHES, MEASURED
from abreast.results.result import UNFINISHED_RUN, Result
from abreast.results.summary import CaseSummary, CheckSummary, MetricSummary, Summary, Verdict
from abreast.verdict.explanations import crossovers, drafting, explain, load_points
from abreast.verdict.outputs import check_rows, did_other_work
from abreast.verdict.quality import quality_rows
from abreast.verdict.ranking import rankings
from abreast.verdict.scenarios import covers_too_little, is_suspect, lost_cases
from abreast.verdict.speed import by_launch, by_round
from abreast.verdict.stopping import rule_of, standings_of
from abreast.verdict.warnings import conclusions, doubts, unmeasured

_Row = TypeVar("_Row", bound=MetricSummary | CheckSummary | CaseSummary)
_EXIT_CODES = {"pass": 0, "regression": 1, "error": 3, "inconclusive": 4}


def summarise(result: Result, changed: Collection[str] | None = None) -> Summary:
    """Returns the summary of a result's records, whatever its kind.

    If only some cases have `changed` since `result.summary`, the others' rows are taken from it.
    """
    summary = _rows(result, changed)
    summary.capacities, summary.emulated = result.capacities, not result.can.is_timed
    summary.work, summary.coverage = result.work, result.coverage
    summary.quality = list(quality_rows(result))
    warnings = list(result.notices)
    if result.status != "running":
        summary.drafting = [row for case in result.cases for row in drafting(result, case.name)]
        summary.loads = list(load_points(result))
        summary.rankings = list(rankings(result))
        summary.crossovers = [] if summary.loads else crossovers(result, summary.metrics)
        warnings += doubts(result, summary)
    if result.status == "complete":
        summary.verdict = _verdict(result, summary)
        if summary.verdict == "inconclusive" and result.kind == "compare":
            summary.budget_needed_s = _budget_needed_s(result, summary)
        warnings += conclusions(result, summary)
    else:
        warnings.append(result.error or UNFINISHED_RUN)
    summary.warnings = list(dict.fromkeys(warnings))
    return summary


def as_error(result: Result) -> Summary:
    """Returns the last summary as that of a failure, for when no new one can be made."""
    warnings = [*result.notices, result.error or UNFINISHED_RUN]
    return result.summary.model_copy(update={"verdict": "error", "warnings": warnings})


def cases_wanted(result: Result) -> list[str]:
    """Returns the cases of a comparison that need another block.

    Outputs that differ do not end the measuring: their speed is still worth knowing.
    """
    if did_other_work(result.summary.checks):
        return []
    standings = standings_of(result, result.summary)
    if not result.can.is_timed:  # one block gives the outputs
        return [name for name, standing in standings.items() if not standing.block_s]
    wanted = rule_of(result).wanted(standings)
    return [name for name in wanted if is_suspect(result, name, standings[name])] or wanted


def exit_code(result: Result) -> int:
    """Returns the verdict's code. --allow-inconclusive never passes what was not compared."""
    verdict, gate = result.summary.verdict, result.gate
    is_uncompared = (
        unmeasured(result, result.summary)
        or not result.can.is_timed
        or result.outputs_cut_short
        or covers_too_little(result)
        or result.unjudged
    )
    allowed = gate and gate.allow_inconclusive and not (is_uncompared or gate.require_gain)
    return _EXIT_CODES["pass" if verdict == "inconclusive" and allowed else verdict]


def _rows(result: Result, changed: Collection[str] | None) -> Summary:
    new, skips = Summary(verdict="error"), {skip.case: skip for skip in result.skips}
    fresh = {case.name: case for case in result.cases if changed is None or case.name in changed}
    for name, case in fresh.items():
        if skip := skips.get(name):
            row = CheckSummary(**dict(skip), name=MEASURED, status="skipped", detail=skip.reason)
            new.checks += [row, *check_rows(result, case)]  # checks run on an untimed main scenario
            continue
        new.checks += (checks := check_rows(result, case))
        if result.kind != "compare":
            new.metrics += by_round(result, case)
        elif result.trials:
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


def _verdict(result: Result, summary: Summary) -> Verdict:
    if not result.is_gate:
        return "pass"
    of_quality = {row.verdict for row in summary.quality}
    if "worse" in of_quality:
        return "regression"
    verdict = _apart_from_quality(result, summary)
    is_open = "inconclusive" in of_quality or result.unjudged
    return "inconclusive" if verdict == "pass" and is_open else verdict


def _apart_from_quality(result: Result, summary: Summary) -> Verdict:
    if any(check.counts for check in summary.checks) or did_other_work(summary.checks):
        return "regression"
    if result.kind == "check":
        ran = any(check.status != "skipped" for check in summary.checks)
        return "pass" if ran and not any(j.failure for j in result.judges) else "inconclusive"
    if result.kind == "import":  # unpaired figures can show no more than failures
        return "pass" if result.accuracies else "inconclusive"
    if not result.can.is_timed:
        return "pass" if _outputs_suffice(result, summary) else "inconclusive"
    rule = rule_of(result)
    if result.timed_cases:
        verdict = rule.verdict(standings_of(result, summary))
    else:  # the change touches no scenario
        verdict = "inconclusive" if rule.require_gain else "pass"
    is_partial = lost_cases(result) or result.outputs_cut_short or unmeasured(result, summary)
    return (
        "inconclusive"
        if verdict == "pass" and (is_partial or covers_too_little(result))
        else verdict
    )


def _outputs_suffice(result: Result, summary: Summary) -> bool:
    held = {row.case for row in summary.checks if row.name == MATCHES and row.status == "passed"}
    held |= {fidelity.case for fidelity in result.fidelities}
    is_enough = result.gate and result.gate.outputs and not result.gate.require_gain
    return (
        bool(is_enough)
        and not result.outputs_cut_short
        and len(held) == len(result.timed_cases)
        and not lost_cases(result)
    )


def _budget_needed_s(result: Result, summary: Summary) -> int | None:
    """None where more time would not help."""
    if lost_cases(result) or not result.can.is_timed or unmeasured(result, summary):
        return None
    return rule_of(result).budget_needed_s(standings_of(result, summary))
