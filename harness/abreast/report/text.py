"""How reports spell figures, and choose their metrics, the shape of their tables and their plot."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from abreast.report.blocks import Table
from abreast.results.cases import CaseRecord
from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.summary import MetricSummary
from abreast.system.text import percent

MARK = "abreast-report"  # near the start of the files we may replace on a later run
_WIDEST = 1000  # times its lower limit, past which an interval says nothing


def number(value: float) -> str:
    """Spells a figure with at least three significant digits, and never an exponent."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def interval(bounds: tuple[float, float] | None) -> str:
    return f"{times(bounds[0])} to {times(bounds[1])}" if bounds else "-"


def with_spread(value: float | None, spread: float | None) -> str:
    if value is None:
        return "-"
    return number(value) if spread is None else f"{number(value)} ± {spread:.1%}"


def size(count: int) -> str:
    return f"{count / 2**30:.2f} GiB"


def metric_title(name: str) -> str:
    return METRICS[name].title if name in METRICS else name


def with_unit(name: str, unit: str) -> str:
    return f"{metric_title(name)} ({unit})"


def signed(share: float) -> str:
    if abs(share) < 0.0005:
        return "0.0%"
    return f"{share:+,.1%}" if abs(share) < 10 else f"{share:+,.0%}"


def change(old: float, new: float) -> str:
    return signed(new / old - 1) if old else "-"


def status(result: Result) -> str:
    """Returns how a result ended, for a reader to whom "running" would be news."""
    return "unfinished" if result.status == "running" else result.status


def duration(seconds: float) -> str:
    if seconds >= 120 and seconds % 60 == 0:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.2g} s"


def change_in(metric: MetricSummary, speedup: float | None = None) -> float:
    """Returns its speed-up, or another, as a change: a slower engine has more latency."""
    speedup = next(each for each in (speedup, metric.speedup, 1) if each is not None)
    higher_is_better = metric.name not in METRICS or METRICS[metric.name].higher_is_better
    return (speedup if higher_is_better else 1 / speedup) - 1


def bounds(metric: MetricSummary) -> str:
    """Returns its interval as changes."""
    if not metric.interval:
        return "-"
    if metric.interval[1] > _WIDEST * metric.interval[0]:
        return "too wide to tell"
    low, high = sorted(change_in(metric, speedup) for speedup in metric.interval)
    return f"{signed(low)} to {signed(high)}"


def level(result: Result) -> str:
    """Returns the name of a comparison's interval."""
    assert result.gate
    return f"{1 - 2 * result.gate.error_rate:.0%} interval"


def sides(result: Result) -> list[str]:
    """Returns the headings of a comparison's two sides: git refs' own names, where they differ."""
    old, new = (target.label for target in result.targets)
    return [(old != new and old) or "Baseline", (old != new and new) or "Candidate"]


def where(result: Result, case: str) -> str:
    """Returns the words that name a case after a figure, if there is more than one."""
    return f" in {case}" if len(result.cases) > 1 else ""


def caveat(result: Result) -> str:
    """Returns the words that must open any claim about a result's speed, if there are any."""
    return "Emulated timing, not real speed: " if result.summary.emulated else ""


def warnings(result: Result) -> list[str]:
    """Returns its warnings. Those that differ only in a target or a case are said once."""
    names = sorted({*(t.name for t in result.targets), *(c.name for c in result.cases)}, key=len)
    named = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, reversed(names)))})(?![\w-])")
    alike = defaultdict[str, list[str]](list)
    for warning in result.summary.warnings:
        alike[named.sub("", warning, count=1)].append(warning)
    said = []
    for first, *others in alike.values():
        more = ", ".join(found[0] for found in map(named.search, others) if found)
        said.append(f"{first} The same holds for {more}." if more else first)
    return said


def latency_targets(case: CaseRecord) -> str:
    """Returns words such as "90% of requests within TTFT 500 ms", or none if it has no targets."""
    limits = [f"{name.upper()} {ms:,g} ms" for name, ms in case.settings.goodput.items() if ms]
    if not limits:
        return ""
    return f"{percent(case.settings.capacity['share'])} of requests within {' and '.join(limits)}"


def verdict(result: Result, metric: MetricSummary) -> str:
    """Returns a comparison's word on one row, in brackets if it is not gated."""
    word = str(metric.verdict) if result.gated_in(result.main) else "not judged"
    if not is_speed(metric):
        word = {"slower": "worse", "faster": "better"}.get(word, word)
    return word if metric.gated else f"({word})"


def compared(metric: MetricSummary) -> list[str]:
    """Returns the cells of a comparison's row, from its case to its interval."""
    figures = [number(metric.baseline), number(metric.candidate or 0), signed(change_in(metric))]
    return [metric.case, metric_heading(metric.name, metric), *figures, bounds(metric)]


def is_speed(metric: MetricSummary) -> bool:
    """Returns whether "slower" and "as fast" make sense of it."""
    return metric.name not in METRICS or METRICS[metric.name].is_speed


MANY_CASES = 4  # with more, a table has a row for each case instead of each metric


def metric_heading(name: str, summary: MetricSummary | None) -> str:
    """Returns a metric's title and unit, and says if its samples are too few or of chunks."""
    unit = summary.unit if summary else METRICS[name].unit
    thin = f"; only {summary.samples} samples" if summary and summary.samples else ""
    if summary and summary.tokens_per_chunk:
        thin += f"; between chunks of {summary.tokens_per_chunk:.2g} tokens"
    return with_unit(name, unit + thin)


def shown_metrics(result: Result) -> list[MetricSummary]:
    """Returns the metrics that the suite shows, in its order within each case."""
    by_case: dict[str, list[MetricSummary]] = {}
    for metric in result.summary.metrics:
        by_case.setdefault(metric.case, []).append(metric)
    return [
        metric
        for metrics in by_case.values()
        for name in result.shown_metrics
        for metric in metrics
        if metric.name == name
    ]


def by_candidate(result: Result) -> dict[str | None, list[MetricSummary]]:
    """Groups the shown metrics by candidate. None has those of a baseline alone."""
    groups: dict[str | None, list[MetricSummary]] = {}
    for metric in shown_metrics(result):
        groups.setdefault(metric.candidate_target, []).append(metric)
    return groups


def overview(
    metrics: list[MetricSummary], last: Mapping[str, Callable[[MetricSummary], str]]
) -> Table:
    """Returns a row for each case. Its speed-up and `last` columns are of its lead metric."""
    by_case: dict[str, dict[str, MetricSummary]] = {}
    for metric in metrics:
        by_case.setdefault(metric.case, {})[metric.name] = metric
    titles = {m.name: metric_heading(m.name, m) for m in metrics}
    lead = min(metrics, key=lambda metric: not metric.gated)
    compared = lead.candidate_target is not None
    rows = []
    for case, by_name in by_case.items():
        row = [case, *(_both(by_name[name]) if name in by_name else "-" for name in titles)]
        if compared and (first := by_name.get(lead.name)):
            row.append(times(first.speedup) if first.speedup else "-")
            row += [cell(first) for cell in last.values()]
        rows.append(row)
    corner = f"{lead.baseline_target} → {lead.candidate_target}" if compared else "Case"
    more = [f"Speed-up in {metric_title(lead.name)}", *last] if compared else []
    headings = [corner, *titles.values(), *more]
    return Table(headings, [row + ["-"] * (len(headings) - len(row)) for row in rows], 1)


def _both(metric: MetricSummary) -> str:
    sides = (metric.baseline, metric.candidate)
    return " → ".join(number(value) for value in sides if value is not None)


def without_lone_case(result: Result, table: Table) -> Table:
    """Drops the first column, that of cases, if the result has only one."""
    return table if len(result.cases) > 1 else _without_first(table)


def without_lone_value(table: Table) -> Table:
    """Drops the first column if it is the same in every row."""
    return table if len({row[0] for row in table.rows}) > 1 else _without_first(table)


def _without_first(table: Table) -> Table:
    return Table(table.headings[1:], [row[1:] for row in table.rows], table.text_columns - 1)


PLOTS = {
    "pictures": "Each target's images, side by side",
    "pairs": "Both sides round by round, and the change in each pair",
    "scenarios": "The change in each scenario, with its interval and its margin",
    "loads": "Latency against throughput, with a point for each load",
    "timeline": "Each conversation's requests over the time of a trial",
    "ranking": "Latency against throughput for each configuration, with the Pareto front",
    "crossover": "The speed-up against concurrency",
    "bars": "The figures above, with a dot for each trial",
}


def plot_kind(result: Result) -> str:
    """Returns which of PLOTS suits a result."""
    if result.has_scenarios:
        return "scenarios"
    if result.pictures:
        return "pictures"
    if result.summary.conversations and len(result.cases) == 1:
        return "timeline"
    if result.kind == "compare":
        return "pairs"
    if result.summary.rankings:
        return "ranking"
    if len({point.case for point in result.summary.loads}) > 1:
        return "loads"
    return "crossover" if result.summary.crossovers else "bars"


def figure(result: Result, metric: MetricSummary) -> str:
    """Returns a clause on the change in one row of a comparison, with its interval."""
    speedup, moved = metric.speedup, change_in(metric)
    limits = f"{level(result)} {bounds(metric)}"
    facts = [limits if metric.interval else "no interval yet"]
    if not (metric.baseline and speedup):  # a goodput, with no ratio to speak of
        old, new = number(metric.baseline), number(metric.candidate or 0)
        title = metric_title(metric.name)
        against = f"against the baseline's {old}"
        return f"the candidate's {title} is {new} {metric.unit}, {against}"
    if is_speed(metric) and not 0.8 < speedup < 1.25:
        facts.insert(0, f"{times(speedup)} as fast")
    return (
        f"the candidate's {metric_title(metric.name)} is {abs(moved):.1%} "
        f"{'higher' if moved > 0 else 'lower'} ({'; '.join(facts)})"
    )
