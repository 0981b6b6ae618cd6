"""The report of a comparison: the answer, the outputs, where the change lies, and what to do."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from abreast.analysis.stopping import rule_of
from abreast.analysis.warnings import budget_advice
from abreast.report import (
    blame,
    conversations,
    features,
    method,
    output_checks,
    outputs,
    quality,
    scenarios,
    subjects,
    text,
)
from abreast.report.blocks import (
    Bullets,
    Command,
    Folded,
    Heading,
    Paragraph,
    Plot,
    ReportBlock,
    Table,
    Warnings,
    folded,
)
from abreast.report.headline import headline
from abreast.results.result import Result
from abreast.results.summary import CaseSummary, Phase
from abreast.stats.launches import FRESH_CEILING, SAFETY
from abreast.stats.sequential import proven_gain
from abreast.system.text import counted, percent

_MOST_SAID = 2  # failures, and again losses, on the first screen
_TRIFLE = 0.1  # of a cost's margin. Two starts of one engine can differ so, and surely
_NEXT = {  # after an obligation of each sort is broken
    "running": "the candidate's log, in the folder beside the result, has the details.",
    "requests": "the warnings give the causes, and the server's log should tell more.",
    "lengths": "look in the candidate's options and changes for a limit or a stop condition.",
    "equality": "if the new outputs are expected, pass --set gate.outputs=false.",
    "quality": "if that loss is acceptable, raise its limit in the suite's [quality] table.",
}


def blocks(result: Result) -> Iterator[ReportBlock]:
    """Yields the whole report. All that a reviewer needs comes before the first fold."""
    by_scenario = text.plot_kind(result) == "scenarios"
    largest, others = scenarios.tables(result) if by_scenario else ([_metrics_table(result)], [])
    wrong, aside = outputs.differing(result)
    yield Heading(headline(result), verdict=result.summary.verdict)
    yield from scenarios.coverage(result)
    yield from subjects.sentences(result)
    yield from _joined([*wrong[:_MOST_SAID], *outputs.tallies(result)])
    yield from _joined([*_gains(result), *islice(_losses(result), _MOST_SAID)])
    yield from largest
    yield from quality.blocks(result)
    yield from blame.first_screen(result)
    if advice := _advice(result):
        yield Paragraph(advice, lead="Next:")
    if result.timed_cases:
        yield Plot(text.PLOTS[text.plot_kind(result)])

    repeating = [*output_checks.evidence(result), *blame.about_scripts(result)]
    yield from folded("How to repeat what failed", repeating)
    if warnings := text.warnings(result):
        yield Folded(f"Warnings ({len(warnings)})", [Warnings(Paragraph(), warnings)], False)
    losses = map(Paragraph, islice(_losses(result), _MOST_SAID, None))
    sides = _sides(result, shows_every_metric=not (by_scenario or _is_overview(result)))
    figures: list[ReportBlock] = [
        *others,
        *losses,
        Paragraph(sides),
        *map(Paragraph, _explanations(result)),
    ]
    figures += [*conversations.blocks(result), *features.speculation_tables(result)]
    yield from folded("The other figures", [*figures, _hotspots_table(result)])
    yield from blame.details(result)
    yield from scenarios.left_out(result)
    judged = [*map(Paragraph, wrong[_MOST_SAID:] + aside), *output_checks.judging(result)]
    yield from folded("More on the outputs", [*judged, *output_checks.differences(result)])
    yield from subjects.folded(result)
    yield _method(result, by_scenario) if result.timed_cases else Command(result.command)


def _joined(sentences: Sequence[str]) -> list[Paragraph]:
    return [Paragraph(" ".join(sentences))] if sentences else []


def _method(result: Result, by_scenario: bool) -> Folded:
    assert result.gate
    promise = (
        "Each launch gives one ratio, and the intervals allow for stopping after any launch. "
        "Over all gated rows together, an unchanged engine is called slower, and a slowdown "
        f"of the margin passes, at most {percent(result.gate.error_rate)} of the time each."
    )
    fine_print = [promise, *_assumptions(result), *method.environment(result)]
    is_whole = by_scenario and not any(skip.by_choice for skip in result.skips)
    if (coverage := result.coverage) and coverage.touches_all and is_whole:
        fine_print.insert(0, f"No scenario could be left out, since {coverage.touches_all}.")
    how = Bullets([*method.workloads(result), *_measured(result)], fine_print)
    return Folded(
        "How this was measured, and how to repeat it",
        [_breakdown_table(result), scenarios.work_table(result), how, Command(result.command)],
        on_terminal=len(result.cases) <= text.MANY_CASES,
    )


def _sides(result: Result, shows_every_metric: bool) -> str:
    old, new = (f"{t.label} [{t.text}]" if t.label else t.text for t in result.targets)
    ungated = shows_every_metric and not all(metric.gated for metric in text.shown_metrics(result))
    note = " Verdicts in brackets are not gated." if ungated else ""
    return f"Baseline: {old}. Candidate: {new}.{note}"


def _gains(result: Result) -> Iterator[str]:
    """Yields the sentence to paste, for the largest gain that a pass has proven."""
    gated = (m for m in result.summary.metrics if m.gated and result.summary.verdict == "pass")
    gated = (m for m in gated if not result.is_cost(m))
    best = max(gated, key=lambda metric: proven_gain(metric.interval), default=None)
    if best and result.gate and (gain := proven_gain(best.interval)):
        where = text.where(result, best.case)
        yield (
            f"The candidate is at least {gain:.1%} faster in {text.metric_title(best.name)}"
            f"{where}, with {percent(1 - result.gate.error_rate)} confidence."
        )


def _losses(result: Result) -> Iterator[str]:
    """Yields a sentence for each change for the worse that is certain, and fails nothing."""
    for metric in (m for m in result.summary.metrics if m.gated and m.verdict != "slower"):
        allowed = result.margin_of(metric.case, metric.name)
        limit = 1 - allowed * _TRIFLE if result.is_cost(metric) else 1
        if metric.interval and metric.interval[1] < limit:
            margin = percent(allowed)
            where = text.where(result, metric.case)
            yield f"Worse{where}, but not shown to be past {margin}: {text.figure(result, metric)}."


def _explanations(result: Result) -> Iterator[str]:
    """Yields where the time went, for the changes that are known to be real."""
    shown = ("slower",) if len(result.timed_cases) > text.MANY_CASES else ("slower", "faster")
    rows = (m for m in result.summary.metrics if m.gated and m.verdict in shown)
    changed = {m.case: m.verdict for m in rows if not result.is_cost(m)}
    work = {each.case: each for each in result.work if changed.get(each.case) == "slower"}
    for case in result.summary.cases:
        if case.case in changed and case.phases:
            where = text.where(result, case.case).strip()
            opening = f"{where[0].upper()}{where[1:]}, a" if where else "A"
            counts = f" {scenarios.work_explanation(work[case.case])}" if case.case in work else ""
            yield opening + _explanation(case) + counts


def _explanation(case: CaseSummary) -> str:
    def added(phase: Phase) -> float:
        return phase.ms[1] - phase.ms[0]

    total = sum(map(added, case.phases))
    parts = []
    for phase in sorted(case.phases, key=lambda phase: -abs(added(phase))):
        if not any(phase.steps):
            continue
        old, new = (f"{steps:,.4g}" for steps in phase.steps)
        steps = "as many steps" if old == new else f"steps from {old} to {new}"
        if all(phase.steps):
            steps += f", each {text.change(*phase.step_ms())}"
        sign = "+" if added(phase) > 0 else "-"
        parts.append(f"{phase.name} {sign}{text.number(abs(added(phase)))} ms ({steps})")
    memory = case.peak_device_memory_bytes
    memory = memory if all(memory) else case.peak_memory_bytes
    return (
        f" trial takes {text.number(abs(total))} ms {'more' if total > 0 else 'less'}: "
        f"{', '.join(parts)}. Peak memory {text.change(*memory)}."
    )


def _advice(result: Result) -> str | None:
    """Returns what to do next, if there is anything."""
    summary = result.summary
    script = next((each.file for each in result.scripts if each.file), None)
    also = f" For a bug report, try the script {script}." if script else ""
    if any(check.evidence for check in summary.failures):
        return f"repeat the failure with its command, or waive a known fault in the suite.{also}"
    if about := [each.about for each in summary.that_are("broken") if each.about in _NEXT]:
        return _NEXT[about[0]]
    if any(row.verdict == "inconclusive" for row in summary.quality):
        return "more text narrows the intervals of quality; raise quality.tokens."
    if summary.budget_needed_s:
        return f"{budget_advice(result, summary.budget_needed_s)}.{_continuing(result)}"
    if summary.verdict == "pass" and _may_hide_a_gain(result):
        return f"--require-gain goes on until a gain is shown or ruled out.{_continuing(result)}"
    if summary.verdict == "regression" and (slower := _slower_by_blame(result)):
        return slower + also
    has_phases = any(case.phases for case in summary.cases)
    if summary.verdict == "regression" and has_phases and not (result.profiles or result.work):
        return "--profile DIR lists the operators and functions whose time changed most."
    return None


def _slower_by_blame(result: Result) -> str | None:
    slower = [each for each in result.attributions if each.added_s >= 0]
    if cause := next(filter(None, map(blame.main_cause, slower)), None):
        return f"look at {cause.file}:{cause.line}."
    commits = [launch.commit for launch in result.launches if launch.commit]
    return "`abreast bisect GOOD BAD --hunks` finds the hunk." if slower and commits else None


def _may_hide_a_gain(result: Result) -> bool:
    gated = [m for m in result.summary.metrics if m.gated and not (m.margin or result.is_cost(m))]
    is_likely = any((metric.speedup or 0) >= 1 + rule_of(result).least_gain for metric in gated)
    return is_likely and not any(proven_gain(metric.interval) for metric in gated)


def _continuing(result: Result) -> str:
    is_possible = result.digest and not result.finished  # not of microbenchmarks, or on a cluster
    return (
        " Add --continue with this result's file, to keep what is measured." if is_possible else ""
    )


def _assumptions(result: Result) -> Iterator[str]:
    """Yields what the gated intervals take for granted, beyond the launches themselves."""
    bases = {metric.basis for metric in result.summary.metrics if metric.gated}
    if "remembered" in bases:
        usual = max(result.usual_noise, key=lambda noise: noise.launches)
        yield (
            f"The verdict assumes that launches differ at most {SAFETY} times as much as in "
            f"{counted(usual.comparisons, 'earlier comparison')} on this runner "
            f"({usual.launches:.1%}). To do without that, pass --set gate.remember=false."
        )
    if "fresh" in bases:
        yield (
            "The verdict assumes that the standard deviation between launches is at most "
            f"{percent(FRESH_CEILING)}, or {SAFETY} times what these showed."
        )


def _measured(result: Result) -> Iterator[str]:
    layers = " and layers" if all(launch.shows_layers for launch in result.launches) else ""
    when = f"between engine steps{layers}" if result.can.steps_when_told else "as tokens arrive"
    ways = {
        "steps": f"taking turns {when}, each on its own clock",
        "trials": "alternating whole trials",
        "launches": "loaded one at a time",
        "devices": "running at once on separate devices, which they swapped at each launch",
        None: "in a block that was cut short",
    }
    for case in result.summary.cases:
        sentence = (
            f"{counted(case.rounds, 'round')} on {case.launches:,} fresh "
            f"{'launch' if case.launches == 1 else 'launches'} of each side, "
            f"{ways[case.interleave]}; {text.duration(case.measured_s)} of measuring."
        )
        if case.round_noise is not None and case.launch_noise is not None:
            sentence += (
                f" The ratio of times scatters by {case.round_noise:.1%} between rounds, "
                f"and by {case.launch_noise:.1%} more between launches."
            )
        yield (f"{case.case}: " if len(result.cases) > 1 else "") + sentence


def _is_overview(result: Result) -> bool:
    one_gated = result.gate and len(result.gate.metrics) == 1
    return bool(len(result.cases) > text.MANY_CASES and one_gated and result.summary.metrics)


def _metrics_table(result: Result) -> Table:
    last = f"Verdict (margin {percent(result.margin)})"
    if _is_overview(result):
        columns = {text.level(result): lambda m: text.interval(m.interval)}
        return text.overview(
            text.shown_metrics(result), columns | {last: partial(text.verdict, result)}
        )
    rows = [
        [*text.compared(metric), text.verdict(result, metric)]
        for metric in text.shown_metrics(result)
    ]
    headings = ["Case", "Metric", *text.sides(result), "Change", text.level(result), last]
    return text.without_lone_case(result, Table(headings, rows, 2))


def _breakdown_table(result: Result) -> Table:
    rows = []
    for case in result.summary.cases:
        figures = {}
        for phase in case.phases:
            figures[f"{phase.name} steps"] = phase.steps
            figures[f"time per {phase.name} step (ms)"] = phase.step_ms()
        for name, (old, new) in (
            ("peak memory", case.peak_memory_bytes),
            ("peak GPU memory", case.peak_device_memory_bytes),
        ):
            figures[f"{name} (MiB)"] = (old / 2**20, new / 2**20)
        rows += [
            [case.case, name, *map(_amount, pair), text.change(*pair)]
            for name, pair in figures.items()
            if any(pair)
        ]
    return text.without_lone_case(
        result, Table(["Case", "In a trial", *text.sides(result), "Change"], rows, 2)
    )


def _hotspots_table(result: Result) -> Table:
    rows = []
    for case in result.summary.cases:
        for spot in case.hotspots:
            old, new = spot.ms
            figures = [f"{old:,.2f}", f"{new:,.2f}", f"{new - old:+,.2f}"]
            rows.append([case.case, spot.name, spot.kind, *figures])
    headings = ["Case", "Own time under the profiler (ms)", "Kind", *text.sides(result), "Change"]
    return text.without_lone_case(result, Table(headings, rows, 3))


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else text.number(value)
