"""The gate's last step. The verdict and the exit code are each a fold over the obligations."""

from collections.abc import Collection, Iterable
from pathlib import Path

from abreast.analysis.rows import summarise
from abreast.analysis.stopping import rule_of, standings_of
from abreast.analysis.warnings import conclusions
from abreast.gate.obligations import obligations_of
from abreast.results import store
from abreast.results.result import UNFINISHED_RUN, Result
from abreast.results.summary import Obligation, Summary, Verdict

_EXIT_CODES = {"pass": 0, "regression": 1, "error": 3, "inconclusive": 4}


def decide(result: Result, changed: Collection[str] | None = None) -> Summary:
    """Returns the summary of a result's records with its verdict, whatever command made them.

    If only some cases have `changed` since `result.summary`, the others' rows are taken from it.
    """
    summary = summarise(result, changed)
    if result.is_gate and result.status != "running":
        summary.obligations = obligations_of(result, summary)
    if result.status == "complete":
        summary.verdict = verdict_of(summary.obligations) if result.is_gate else "pass"
        summary.budget_needed_s = _budget_needed_s(result, summary)
        summary.warnings += conclusions(result, summary)
    else:
        summary.warnings.append(result.error or UNFINISHED_RUN)
    summary.warnings = list(dict.fromkeys(summary.warnings))
    return summary


def verdict_of(obligations: Iterable[Obligation]) -> Verdict:
    """Returns a pass only if there are obligations, and each is held or excused."""
    states = {obligation.state for obligation in obligations}
    if "broken" in states:
        return "regression"
    return "pass" if states and "unknown" not in states else "inconclusive"


def exit_code(summary: Summary) -> int:
    """Returns the verdict's code, or 0 if --allow-inconclusive lets all that is unknown through."""
    unknown = summary.that_are("unknown")
    is_allowed = summary.verdict == "inconclusive" and unknown and all(o.allowed for o in unknown)
    return 0 if is_allowed else _EXIT_CODES[summary.verdict]


def reopen(path: Path) -> Result:
    """Reads a result. One from before obligations were stored gets them, and keeps its verdict."""
    result = store.load(path)
    if result.is_gate and not result.summary.obligations:
        result.summary.obligations = obligations_of(result, result.summary)
        for obligation in result.summary.that_are("unknown"):
            obligation.allowed |= result.summary.verdict == "pass"
    return result


def _budget_needed_s(result: Result, summary: Summary) -> int | None:
    """Returns None unless more launches could settle all that is unknown."""
    unknown = {obligation.about for obligation in summary.that_are("unknown")}
    if summary.verdict != "inconclusive" or result.kind != "compare":
        return None
    if unknown - {"speed", "cost", "gain", "outputs"}:
        return None
    return rule_of(result).budget_needed_s(standings_of(result, summary))
