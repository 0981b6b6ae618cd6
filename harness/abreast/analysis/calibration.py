"""How often the gate, the checks and the usual practices gave a wrong answer."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import Any

from pydantic import BaseModel
from scipy.special import stdtr

from abreast.results.experiments import (
    RIGHT_ENGINE,
    UNCHANGED,
    Calibration,
    CheckCalibration,
    CheckRun,
    Comparison,
)
from abreast.stats import sequential
from abreast.stats.launches import Launches
from abreast.stats.ratio import typical


class Count(BaseModel):
    """The verdicts of the comparisons of one kind."""

    fault: str
    busy: bool
    comparisons: int
    regression: int
    passed: int
    inconclusive: int
    slower_by_one_run: int
    slower_by_t_test: int
    slowdown: float  # as measured, over all of them
    median_measured_s: float
    median_launches: float
    round_noise: float | None
    launch_noise: float | None
    resolution: float | None  # half the interval that the whole budget would give

    @property
    def planted(self) -> float:
        """The share by which the candidate was slowed. A fault is spelled slow:N%[:rare]."""
        return 0 if self.fault == UNCHANGED else float(self.fault.split(":")[1].rstrip("%")) / 100


class WholeCount(BaseModel):
    """The verdicts of the whole gate, on the machine as it is or on a busy one."""

    busy: bool
    comparisons: int
    changes_that_ran: int
    regression: int
    passed: int
    inconclusive: int
    scenarios: int  # that were timed in any of them
    obligations: int  # in all of them together
    median_wall_s: float


def tally_whole(calibration: Calibration) -> Iterator[WholeCount]:
    """Yields a row for each state of the machine in which the whole gate has run."""
    for busy in sorted({each.busy for each in calibration.whole_gates}):
        alike = [each for each in calibration.whole_gates if each.busy == busy]
        verdicts = [each.verdict for each in alike]
        yield WholeCount(
            busy=busy,
            comparisons=len(alike),
            changes_that_ran=sum(each.has_run for each in alike),
            regression=verdicts.count("regression"),
            passed=verdicts.count("pass"),
            inconclusive=verdicts.count("inconclusive"),
            scenarios=len({name for each in alike for name in each.scenarios}),
            obligations=sum(each.obligations for each in alike),
            median_wall_s=median(each.wall_s for each in alike),
        )


def tally(calibration: Calibration) -> list[Count]:
    """Returns a row for each fault, on the machine as it is and then on a busy one."""
    kinds = defaultdict(list)
    for comparison in calibration.comparisons:
        kinds[comparison.busy, comparison.fault != UNCHANGED, comparison.fault].append(comparison)
    return [_count(calibration, kinds[kind]) for kind in sorted(kinds)]


def _count(calibration: Calibration, alike: list[Comparison]) -> Count:
    verdicts = [comparison.verdict for comparison in alike]
    runs = [comparison.back_to_back_s for comparison in alike]
    margin = calibration.margin
    return Count(
        fault=alike[0].fault,
        busy=alike[0].busy,
        comparisons=len(alike),
        regression=verdicts.count("regression"),
        passed=verdicts.count("pass"),
        inconclusive=verdicts.count("inconclusive"),
        slower_by_one_run=sum(any(one_run_each(*c, margin) for c in cases) for cases in runs),
        slower_by_t_test=sum(any(t_test(*case) for case in cases) for cases in runs),
        slowdown=1 / typical([comparison.speedup for comparison in alike]) - 1,
        median_measured_s=median(comparison.measured_s for comparison in alike),
        median_launches=median(len(comparison.launch_speedups) for comparison in alike),
        round_noise=_root_mean_square([comparison.round_noise for comparison in alike]),
        launch_noise=_root_mean_square([comparison.launch_noise for comparison in alike]),
        resolution=_resolution(alike, calibration.budget_s),
    )


def _root_mean_square(values: list[float | None]) -> float | None:
    squares = [value**2 for value in values if value is not None]
    return math.sqrt(fmean(squares)) if squares else None


def _resolution(alike: list[Comparison], budget_s: float) -> float | None:
    ratios = [ratio for comparison in alike for ratio in comparison.launch_speedups]
    launches = int(budget_s * len(ratios) / sum(comparison.measured_s for comparison in alike))
    if min(launches, len(ratios)) < sequential.FIRST_LOOK:
        return None
    return math.expm1(sequential.reach(launches, Launches(ratios).deviation, family=1))


def calibration_figures(calibration: Calibration | CheckCalibration) -> dict[str, Any]:
    """Returns what `--json` prints."""
    if isinstance(calibration, Calibration):
        return {
            "counts": [count.model_dump() for count in tally(calibration)],
            "whole_gate": [count.model_dump() for count in tally_whole(calibration)],
        }
    faults, right = faulty_and_right(calibration)
    return {
        "faults": [run.model_dump() for run in faults],
        "right_runs": len(right),
        "false_alarms": sum(bool(run.failed) for run in right),
    }


def faulty_and_right(calibration: CheckCalibration) -> tuple[list[CheckRun], list[CheckRun]]:
    """Returns the runs with a planted fault, and those without."""
    runs = calibration.runs
    return [r for r in runs if r.area != RIGHT_ENGINE], [r for r in runs if r.area == RIGHT_ENGINE]


RERUNS = 5


def one_run_each(baseline_s: Sequence[float], candidate_s: Sequence[float], margin: float) -> bool:
    """Returns whether, of two adjacent runs, the candidate's is over half the margin slower."""
    return candidate_s[0] > baseline_s[-1] * (1 + margin / 2)


def t_test(baseline_s: Sequence[float], candidate_s: Sequence[float]) -> bool:
    """Returns whether Welch's test, two-sided at 5%, finds the candidate slower."""
    sides = (baseline_s, candidate_s)
    variances = [statistics.variance(side) / len(side) for side in sides]
    gap = statistics.fmean(candidate_s) - statistics.fmean(baseline_s)
    if not sum(variances):
        return gap > 0
    shares = (v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    freedom = sum(variances) ** 2 / sum(shares)
    return bool(stdtr(freedom, -gap / math.sqrt(sum(variances))) < 0.025)
