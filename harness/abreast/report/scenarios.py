"""What a comparison covered: its scenarios, the changed lines that ran, and the work counted."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from abreast.report import text
from abreast.report.blocks import Bullets, Folded, Paragraph, ReportBlock, Table
from abreast.results.findings import OF_TRIALS, SUBJECTS
from abreast.results.proofs import count_title
from abreast.results.result import Result
from abreast.results.summary import MetricSummary, Obligation
from abreast.results.survey import Coverage, Lines, Work
from abreast.system.text import counted, first_few, percent

_MOST_FILES, _MOST_RANGES, _MOST_NEEDS = 3, 6, 4  # named in a sentence; the summary has them all
_SPARED = "no changed line runs as an engine starts"
_NO_FIGURE = "the sides give no comparable figure"
_TELLING = 0.02  # the least change in a count that is worth a word
_MOST_SHOWN = 4  # rows of each direction on the first screen


def coverage(result: Result) -> Iterator[Paragraph]:
    """Yields the paragraph under the headline, on all that the verdict does not cover."""
    sentences = list(_of_lines(result.coverage)) if result.coverage else []
    if len(result.cases) > 1 and result.launches:
        how = "run, with no timing" if result.summary.emulated else "timed"
        count = sum(case.is_timed for case in result.cases)
        what = "Scenarios" if result.has_scenarios else "Cases"
        sentences.append(f"{what} {how}: {len(result.summary.cases)} of {count}.")
        if unable := dict.fromkeys(skip.case for skip in result.skips if not skip.by_choice):
            sentences.append(f"Not covered: {', '.join(unable)}.")
    if sentences:
        yield Paragraph(" ".join(sentences))


def _of_lines(found: Coverage) -> Iterator[str]:
    if found.changed_lines:
        is_few = 0 < len({each.file for each in found.not_run}) <= _MOST_FILES
        places = first_few(list(map(_place, found.not_run)), 2 * _MOST_FILES, "place")
        missed = f"; not run: {places}" if is_few else ""
        yield f"{found.run_lines:,} of {counted(found.changed_lines, 'changed line')} ran{missed}."
        yield from _needs(found, names_files=not is_few)
    if found.reached_by:
        yield f"Only these checks run some of the changed lines: {', '.join(found.reached_by)}."
    if found.not_measured:
        yield f"Changed outside the package, and not measured: {_some(found.not_measured)}."


def _needs(found: Coverage, names_files: bool) -> Iterator[str]:
    """Yields what the lines that did not run would take, and where most of them lie."""
    needs, files = Counter[str](), Counter[str]()
    for each in found.not_run:
        needs[each.needs or ""] += len(each.lines)
        files[each.file] += len(each.lines)
    unknown = needs.pop("", 0)
    if known := [f"{need} ({counted(n, 'line')})" for need, n in needs.most_common()]:
        rest = f" For {counted(unknown, 'line')}, abreast cannot say." if unknown else ""
        yield f"The rest needs {first_few(known, _MOST_NEEDS, 'thing')}.{rest}"
    if files and names_files:
        yield f"Most of what did not run is in {_some([name for name, _ in files.most_common()])}."


def _some(files: Sequence[str]) -> str:
    return first_few(files, _MOST_FILES, "file")


def runs_of(lines: Sequence[int]) -> list[list[int]]:
    """Returns rising numbers in groups of consecutive ones."""
    runs = itertools.groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    return [[line for _, line in run] for _, run in runs]


def _place(missed: Lines) -> str:
    ranges = runs_of(missed.lines)
    spelled = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in ranges[:_MOST_RANGES]]
    more = ", ..." if len(ranges) > _MOST_RANGES else ""
    return f"{missed.file} {', '.join(spelled)}{more}" + (" (removed)" if missed.removed else "")


def tables(result: Result) -> tuple[list[Table], list[Table]]:
    """Returns the largest changes in both directions, and apart from those all the other rows.

    There is one for each scenario, for the costs of the first, and for any cost that is in doubt.
    """
    wanted = {(case.name, name) for case in result.cases for name in (case.speeds + case.costs)}
    gated = [metric for metric in result.summary.metrics if (metric.case, metric.name) in wanted]
    speeds = [metric for metric in gated if not result.is_cost(metric)]
    is_open = result.summary.verdict == "inconclusive"
    costs = [
        metric
        for metric in gated
        if not (metric in speeds or result.is_spared(metric.name))
        and (
            metric.case == gated[0].case
            or metric.name == "mean_accepted_length"
            or metric.verdict == "slower"
            or (metric.verdict == "inconclusive" and metric.interval and is_open)
        )
    ]
    shown = _largest(speeds, costs)

    def table(title: str, rows: Sequence[MetricSummary]) -> Table:
        figures = [*text.sides(result), "Change", text.level(result), "Margin", "Verdict"]
        return Table(["Scenario", title, *figures], [_row(result, each) for each in rows], 2)

    others = [[each for each in rows if each not in shown] for rows in (speeds, costs)]
    return [table("Metric", shown)], [table("Speed", others[0]), table("Cost", others[1])]


def _largest(speeds: list[MetricSummary], costs: list[MetricSummary]) -> list[MetricSummary]:
    """Returns the worst first. A row that changes nothing is shown only among few."""
    rows = sorted([*speeds, *costs], key=lambda m: (m.verdict != "slower", m.speedup or 0))
    is_few = len(speeds) <= _MOST_SHOWN
    worse = [m for m in rows if m.verdict == "slower" or (m.verdict != "faster" and m in speeds)]
    telling = [m for m in worse if m.verdict != "equivalent" or is_few] or worse[:1]
    better = [m for m in rows if m.verdict == "faster"]
    return telling[:_MOST_SHOWN] + better[-_MOST_SHOWN:]


def _row(result: Result, metric: MetricSummary) -> list[str]:
    return [
        *text.compared(metric),
        percent(result.margin_of(metric.case, metric.name)),
        text.verdict(result, metric),
    ]


def left_out(result: Result) -> Iterator[ReportBlock]:
    """Yields all that the verdict does not rest on, each with its reason."""
    by_reason = defaultdict[tuple[str, str], list[str]](list)
    for each in (each for each in result.summary.obligations if not _is_shown(result, each)):
        is_check = each.about in ("outputs", "quality", "coverage") and each.name not in OF_TRIALS
        is_check &= each.name not in SUBJECTS
        by_reason[each.state, each.reason].append(each.name if is_check else each.scenario)
    items = [
        f"{', '.join(dict.fromkeys(names))} ({state}): {reason}."
        for (state, reason), names in by_reason.items()
    ]
    chosen = [skip for skip in result.skips if skip.by_choice and result.launches]
    for reason in dict.fromkeys(skip.reason for skip in chosen):
        names = ", ".join(skip.case for skip in chosen if skip.reason == reason)
        way = " --all times every scenario." if result.timed_cases else ""
        items.append(f"Not timed, since {reason}: {names}.{way}")
    cases = [result.case(each.case) for each in result.summary.cases]
    owed = {(each.scenario, each.name) for each in result.summary.obligations}
    costs = (
        n
        for c in cases
        if result.gated_in(c)
        for n in c.settings.gate.costs
        if (c.name, n) not in owed
    )
    ungated = defaultdict[str, list[str]](list)
    for name in dict.fromkeys(costs):
        ungated[_SPARED if result.is_spared(name) else _NO_FIGURE].append(text.metric_title(name))
    items += (f"Not gated, since {why}: {', '.join(titles)}." for why, titles in ungated.items())
    if unproven := [c.name for c in cases if c.settings.gate.proof in result.can.uncounted]:
        items.append(
            "These were timed, but a server has no counter to show that their feature ran: "
            f"{', '.join(unproven)}."
        )
    if items:
        yield Folded("Not covered", [Bullets(items)])


def _is_shown(result: Result, obligation: Obligation) -> bool:
    """Returns whether it needs no mention, or another part of the report has it."""
    if obligation.about in ("code", "running", "feature"):
        return obligation.state == "held"
    has_row = any(
        (m.case, m.name) == (obligation.scenario, obligation.name) for m in result.summary.metrics
    )
    return obligation.state != "unknown" or has_row or obligation.name in result.checks_left_out


def work_explanation(work: Work) -> str:
    """Returns a sentence on the counts that changed."""
    moved = [
        f"{count_title(name)} from {old:,} to {new:,}"
        for name, (old, new) in work.counts.items()
        if abs(new - old) > _TELLING * old
    ]
    return (
        f"Counted work changed: {', '.join(moved)}." if moved else "The counted work is the same."
    )


def work_table(result: Result) -> Table:
    """Returns the counts of each case that was timed. The first shows that its feature ran."""
    cases, rows = {case.name: case for case in result.timed_cases}, []
    for work in (work for work in result.work if work.case in cases):
        proof = cases[work.case].settings.gate.proof
        for name in sorted(work.counts, key=lambda name: name != proof):
            old, new = work.counts[name]
            figures = f"{old:,}", f"{new:,}", text.change(old, new)
            rows.append([work.case, count_title(name), *figures])
    sides = text.sides(result)
    return text.without_lone_case(result, Table(["Case", "In a pass", *sides, "Change"], rows, 2))
