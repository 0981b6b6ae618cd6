"""A calibration on the terminal."""

from collections.abc import Iterator

from rich.console import Console

from abreast.calibrate.counting import Count, tally
from abreast.calibrate.records import UNCHANGED, Calibration
from abreast.report import text
from abreast.report.tables import Table
from abreast.report.terminal import print_table
from abreast.system.text import counted, printable
from abreast.targets.syntax import parse_slowdown


def line(calibration: Calibration, wanted: int) -> str:
    """On the comparison that has just ended."""
    last = calibration.comparisons[-1]
    done = sum((c.fault, c.busy) == (last.fault, last.busy) for c in calibration.comparisons)
    return (
        f"{_name(last.fault)}, {done} of {wanted}: {last.verdict}, {1 / last.speedup - 1:+.1%} in "
        f"time, from {len(last.launch_speedups)} launches and {last.measured_s:.0f} s"
    )


def print_calibration(out: Console, calibration: Calibration) -> None:
    counts = tally(calibration)
    if not counts:
        out.print("No comparison has ended yet under these settings.")
        return
    out.print(printable(_headline(calibration, counts)), style="bold")
    out.print(
        printable(
            f"{calibration.target} on {calibration.model}, suite {calibration.suite}, margin "
            f"{text.percent(calibration.margin)}, budget {text.duration(calibration.budget_s)}."
        )
    )
    out.print()
    methods = ["Slower: abreast", "One run each", "Five runs, t-test"]
    rows = [
        [
            *_kind(count),
            *map(str, (count.comparisons, count.regression, count.slower_by_one_run)),
            *map(str, (count.slower_by_t_test, count.inconclusive)),
        ]
        for count in counts
    ]
    print_table(out, Table(["Candidate", "Machine", "Runs", *methods, "Inconclusive"], rows, 2))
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
    print_table(out, Table(["Candidate", "Machine", *figures], rows, 2))
    for sentence in _resolutions(counts):
        out.print(sentence)


def _headline(calibration: Calibration, counts: list[Count]) -> str:
    same = [count for count in counts if count.fault == UNCHANGED]
    # Under the margin either verdict is right. The slack is for 3 / 100 against 0.03.
    slow = [
        count
        for count in counts
        if count not in same and parse_slowdown(count.fault).share >= calibration.margin - 1e-9
    ]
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
