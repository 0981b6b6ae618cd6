"""The report of a calibration, of the gate or of the checks."""

from collections.abc import Iterator

from abreast.analysis.calibration import Count, faulty_and_right, tally, tally_whole
from abreast.report import text
from abreast.report.blocks import Heading, Paragraph, ReportBlock, Table
from abreast.results.experiments import (
    UNCHANGED,
    Calibration,
    CheckCalibration,
    CheckRun,
    Comparison,
    WholeGate,
)
from abreast.results.findings import MATCHES
from abreast.system.text import counted, percent

_MOST_NAMED = 3


def calibration_blocks(calibration: Calibration | CheckCalibration) -> Iterator[ReportBlock]:
    """Yields the counts of wrong answers, beside those of the usual practices."""
    if isinstance(calibration, Calibration):
        if not (calibration.comparisons or calibration.whole_gates):
            yield Paragraph("No comparison has ended yet under these settings.")
        yield from _of_main_workload(calibration)
        yield from _of_whole_gate(calibration)
    else:
        yield from _of_checks(calibration)


def comparison_line(last: Comparison, done: int, wanted: int) -> str:
    """Returns a line on the comparison that has just ended."""
    return (
        f"{_name(last.fault)}, {done} of {wanted}: {last.verdict}, {1 / last.speedup - 1:+.1%} in "
        f"time, from {len(last.launch_speedups)} launches and {last.measured_s:.0f} s"
    )


def whole_gate_line(last: WholeGate, done: int, wanted: int) -> str:
    """Returns a line on the whole gate that has just ended."""
    return (
        f"whole gate, {done} of {wanted}: {last.verdict} for {_change(last)}, from "
        f"{counted(len(last.scenarios), 'scenario')} and {last.wall_s:.0f} s"
    )


def _change(gate: WholeGate) -> str:
    return f"a harmless change at {gate.change}" if gate.change else "an unchanged engine"


def _of_whole_gate(calibration: Calibration) -> Iterator[ReportBlock]:
    if not (counts := list(tally_whole(calibration))):
        return
    alarms = counted(sum(count.regression for count in counts), "false alarm")
    yield Heading(
        f"The whole gate gave {alarms} in {counted(len(calibration.whole_gates), 'run')}; "
        f"{sum(count.inconclusive for count in counts)} inconclusive."
    )
    rows = [
        [
            "busy" if count.busy else "as it is",
            *map(str, (count.comparisons, count.changes_that_ran, count.regression)),
            *map(str, (count.inconclusive, count.scenarios, count.obligations)),
            text.duration(count.median_wall_s),
        ]
        for count in counts
    ]
    verdicts = ["Runs", "Changes that ran", "False alarms", "Inconclusive"]
    yield Table(["Machine", *verdicts, "Scenarios", "Obligations", "Median time"], rows, 1)
    for each in (each for each in calibration.whole_gates if each.unmet):
        yield Paragraph(f"For {_change(each)}, the verdict was {each.verdict}. {each.unmet[0]}.")


def _of_main_workload(calibration: Calibration) -> Iterator[ReportBlock]:
    if not (counts := tally(calibration)):
        return
    yield Heading(_headline(calibration, counts))
    yield Paragraph(
        f"{calibration.target} on {calibration.model}, suite {calibration.suite}, margin "
        f"{percent(calibration.margin)}, budget {text.duration(calibration.budget_s)}."
    )
    methods = ["Slower: abreast", "One run each", "Five runs, t-test"]
    rows = [
        [
            *_kind(count),
            *map(str, (count.comparisons, count.regression, count.slower_by_one_run)),
            *map(str, (count.slower_by_t_test, count.inconclusive)),
        ]
        for count in counts
    ]
    yield Table(["Candidate", "Machine", "Runs", *methods, "Inconclusive"], rows, 2)
    figures = ["Slowdown found", "Median time", "Median launches", "Round noise", "Launch noise"]
    rows = [
        [
            *_kind(count),
            f"{count.slowdown:+.1%}",
            text.duration(count.median_measured_s),
            f"{count.median_launches:g}",
            *("-" if x is None else f"{x:.1%}" for x in (count.round_noise, count.launch_noise)),
        ]
        for count in counts
    ]
    yield Table(["Candidate", "Machine", *figures], rows, 2)
    yield from map(Paragraph, _resolutions(counts))


def _headline(calibration: Calibration, counts: list[Count]) -> str:
    same = [count for count in counts if count.fault == UNCHANGED]
    # Under the margin either verdict is right. The slack is for 3 / 100 against 0.03.
    slow = [count for count in counts if count.planted >= calibration.margin - 1e-9]
    parts = []
    if same:
        alarms = counted(sum(count.regression for count in same), "false alarm")
        parts.append(f"{alarms} in {sum(count.comparisons for count in same)} self-comparisons")
    if slow:
        passed, total = sum(c.passed for c in slow), sum(c.comparisons for c in slow)
        parts.append(f"{passed} of {total} slowdowns of the margin or more passed")
    unsettled = sum(count.inconclusive for count in counts)
    return "; ".join([*parts, f"{unsettled} inconclusive."])


def _resolutions(counts: list[Count]) -> Iterator[str]:
    for count in counts:
        if count.fault == UNCHANGED and count.resolution:
            yield (
                f"{'Beside a busy process, the' if count.busy else 'The'} whole budget would give "
                f"an interval of about ±{count.resolution:.1%}: enough to pass an unchanged engine "
                f"at a margin of {1.5 * count.resolution:.1%}, nearly always."
            )


def _kind(count: Count) -> list[str]:
    return [_name(count.fault), "busy" if count.busy else "as it is"]


def _name(fault: str) -> str:
    return "unchanged" if fault == UNCHANGED else fault


def _of_checks(calibration: CheckCalibration) -> Iterator[ReportBlock]:
    faults, right = faulty_and_right(calibration)
    if faults:
        ours, exact, top_5 = _alarms(faults)
        yield Heading(
            f"Of {len(faults)} planted faults on {calibration.model}, the checks caught {ours}, "
            f"exact matching {exact}, and a top-5 comparison {top_5}."
        )
        rows = [_fault_row(run) for run in sorted(faults, key=lambda run: run.area)]
        yield Table(["Area", "Fault", "Caught by", "Exact matching", "Top 5"], rows, 5)
    if right:
        ours, exact, top_5 = _alarms(right)
        yield Heading(
            f"In {len(right)} runs of right engines, the checks gave {ours} false alarms, exact "
            f"matching {exact}, and a top-5 comparison {top_5}."
        )
        rows = []
        for change in dict.fromkeys(run.change for run in right):
            runs = [run for run in right if run.change == change]
            used = max(run.tolerance_used for run in runs)
            rows.append([change, str(len(runs)), *map(str, _alarms(runs)), f"{used:.0%}"])
        headings = ["Change", "Runs", "Checks", "Exact matching", "Top 5", "Tolerance used"]
        yield Table(headings, rows, 1)


def _alarms(runs: list[CheckRun]) -> tuple[int, int, int]:
    return (
        sum(bool(run.failed) for run in runs),
        sum(run.exact_alarm for run in runs),
        sum(run.top_5_alarm for run in runs),
    )


def _fault_row(run: CheckRun) -> list[str]:
    # Those that need no baseline first.
    names = sorted(run.failed, key=lambda name: name == MATCHES)
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    usual = ("caught" if alarm else "missed" for alarm in (run.exact_alarm, run.top_5_alarm))
    return [run.area, run.change, ", ".join(names[:_MOST_NAMED]) + more or "MISSED", *usual]
