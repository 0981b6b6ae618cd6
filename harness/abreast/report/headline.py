"""The one sentence that opens a comparison's report: the verdict, and what decides it."""

from collections.abc import Sequence

from abreast.report import quality, scenarios, text
from abreast.results.findings import COUNTS, FAILURES, MATCHES, Finding
from abreast.results.result import Result
from abreast.results.summary import MetricSummary
from abreast.stats.sequential import clears, proven_gain
from abreast.system.text import counted, percent
from abreast.verdict.scenarios import covers_too_little, lost_cases
from abreast.verdict.stopping import rule_of
from abreast.verdict.warnings import unmeasured, untimed

_EMULATED = "speed was not judged, since the timing is emulated"

Parts = tuple[str, str]  # before and after the colon


def headline(result: Result) -> str:
    """Returns the verdict, then speed, then quality if that was compared."""
    opening, of_speed = _of_speed(result)
    clauses = quality.clauses(result) + ["not all quality was measured"] * bool(result.unjudged)
    summary = result.summary
    gated = [metric for metric in summary.metrics if metric.gated]
    if summary.failures or any(metric.verdict == "slower" for metric in gated):
        opening += ", AND WORSE QUALITY" * quality.is_worse(result)
    elif clauses and summary.verdict != "error":
        opening = "WORSE QUALITY" if quality.is_worse(result) else opening
        if gated and gated[0].speedup and not (summary.budget_needed_s or _missing(result)):
            of_speed = f"{text.times(gated[0].speedup)} as fast"
    if any(each.agreement == "unjudged" and each.status != "failed" for each in _matches(result)):
        clauses.append("some outputs differ, and are unjudged")
    return f"{opening}: {'; '.join([of_speed, *clauses])}."


def _matches(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.name == MATCHES]


def _of_speed(result: Result) -> Parts:
    summary, wrong = result.summary, result.summary.failures
    gated = sorted((m for m in summary.metrics if m.gated), key=lambda m: m.speedup or 0)
    slower = [metric for metric in gated if metric.verdict == "slower"]
    unclear = [metric for metric in gated if not clears(metric.interval, _margin(result, metric))]
    unclear.sort(key=lambda metric: result.is_cost(metric))
    faster = [metric for metric in gated if _is_faster(result, metric)]
    no_figure = _EMULATED if result.summary.emulated else "no figures"
    figure = _figure(result, (slower or unclear or faster or gated)[0]) if gated else no_figure
    if summary.verdict == "error":
        return f"NO VERDICT ({text.status(result)})", f"so far, {figure}"
    if other_work := _other_work(result):
        return other_work[0], f"{other_work[1]}, so the candidate's speed does not count"
    if wrong:
        what = "WRONG OUTPUTS" if any(check.evidence for check in wrong) else "OUTPUTS DIFFER"
        return "SLOWER, AND " * bool(slower) + what, figure
    if not result.timed_cases:
        return scenarios.untimed_headline(result)
    if slower:
        return _worse(result, slower)
    if summary.verdict != "inconclusive":
        return _of_a_pass(result, faster, figure)
    if unclear:
        margin = percent(_margin(result, unclear[0]))
        return "INCONCLUSIVE", f"{figure}, which neither shows a slowdown nor rules out {margin}"
    return _short_of_a_pass(result, [m for m in gated if not result.is_cost(m)])


def _of_a_pass(result: Result, faster: Sequence[MetricSummary], figure: str) -> Parts:
    if scenarios.no_changed_line_ran(result):
        return "PASS, BUT NO CHANGED LINE WAS SEEN TO RUN", figure
    if result.summary.emulated:
        return "PASS on outputs alone", figure
    if len(faster) > 1 and len(result.cases) > 1:
        count = f"{len({metric.case for metric in faster})} of {len(result.timed_cases)} cases"
        return f"FASTER in {count}", f"at best, {_figure(result, faster[-1])}"
    if faster:
        return "FASTER", figure
    if not result.has_scenarios:
        margins = [_margin(result, metric) for metric in result.summary.metrics if metric.gated]
        return "PASS", f"no slowdown of {percent(max(margins, default=0))} or more; {figure}"
    margins = sorted({case.settings.margin for case in result.timed_cases})
    return "PASS", (
        f"no slowdown in {counted(len(result.timed_cases), 'scenario')}, at a margin of "
        f"{' or '.join(map(percent, margins))}"
    )


def _worse(result: Result, rows: Sequence[MetricSummary]) -> Parts:
    """`rows` begin with the worst."""
    opening = "SLOWER" if any(map(text.is_speed, rows)) else "WORSE"
    if not result.has_scenarios:
        return opening, _figure(result, rows[0])
    names = list(dict.fromkeys(metric.case for metric in rows))
    figure = "at worst, " * (len(rows) > 1) + _figure(result, rows[0], names_case=len(names) > 1)
    return f"{opening} in {', '.join(names)}", figure


def _short_of_a_pass(result: Result, gated: Sequence[MetricSummary]) -> Parts:
    """No figure allows a slowdown of the margin, so something else is lacking."""
    if missing := _missing(result):
        return "INCONCLUSIVE", missing
    figure, least = _figure(result, gated[-1]), percent(rule_of(result).least_gain)
    if result.summary.budget_needed_s:
        return "INCONCLUSIVE", f"{figure}, which neither shows a gain nor rules out one of {least}"
    if result.unjudged or any(row.verdict == "inconclusive" for row in result.summary.quality):
        return "INCONCLUSIVE", figure
    return f"NO GAIN of {least} or more", figure


def _other_work(result: Result) -> Parts | None:
    if failures := [check for check in result.summary.failures if check.name == FAILURES]:
        return "MORE FAILURES", failures[0].detail
    if any(check.name == COUNTS for check in result.summary.failures):
        return "WRONG OUTPUTS", "the candidate gave more or fewer tokens than were asked for"
    return None


def _missing(result: Result) -> str | None:
    if result.kind == "import":
        return f"unpaired runs neither show a slowdown nor rule out {percent(result.margin)}"
    if result.outputs_cut_short or untimed(result):
        return (
            f"the time limit ended during the {'checks' if result.outputs_cut_short else 'timing'}"
        )
    if result.summary.emulated:
        unheld = "not every case had its outputs compared with the baseline's, and "
        return _EMULATED if result.gate and result.gate.require_gain else unheld + _EMULATED
    if names := unmeasured(result, result.summary):
        return f"there is no figure to compare for {text.metric_title(names[0])}"
    if lost := lost_cases(result):
        return f"{len(lost)} of {len(result.cases)} cases could not be measured"
    if covers_too_little(result):
        return "fewer of the changed lines ran than gate.least_coverage asks"
    return None


def _margin(result: Result, metric: MetricSummary) -> float:
    return result.margin_of(metric.case, metric.name)


def _is_faster(result: Result, metric: MetricSummary) -> bool:
    if result.is_cost(metric):
        return False
    is_sought = result.gate and result.gate.require_gain
    return bool(proven_gain(metric.interval)) if is_sought else metric.verdict == "faster"


def _figure(result: Result, metric: MetricSummary, names_case: bool = True) -> str:
    speedup, moved = metric.speedup, text.change_in(metric)
    where = text.where(result, metric.case) * names_case
    bounds = f"{text.level(result)} {text.bounds(metric)}"
    facts = [bounds if metric.interval else "no interval yet"]
    if not (metric.baseline and speedup):  # a goodput, with no ratio to speak of
        old, new = text.number(metric.baseline), text.number(metric.candidate or 0)
        title = text.metric_title(metric.name)
        against = f"against the baseline's {old}"
        return f"the candidate's {title}{where} is {new} {metric.unit}, {against}"
    if text.is_speed(metric) and not 0.8 < speedup < 1.25:
        facts.insert(0, f"{text.times(speedup)} as fast")
    return (
        f"the candidate's {text.metric_title(metric.name)}{where} is {abs(moved):.1%} "
        f"{'higher' if moved > 0 else 'lower'} ({'; '.join(facts)})"
    )
