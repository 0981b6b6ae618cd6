"""How often the gate, and two usual practices, called a candidate slower."""

import math
from collections import defaultdict
from statistics import fmean, median

from pydantic import BaseModel

from abreast.calibrate.records import UNCHANGED, Calibration, Comparison
from abreast.stats import sequential, usual
from abreast.stats.ratio import typical


class Count(BaseModel):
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


def tally(calibration: Calibration) -> list[Count]:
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
        slower_by_one_run=sum(any(usual.one_run_each(*c, margin) for c in cases) for cases in runs),
        slower_by_t_test=sum(any(usual.t_test(*case) for case in cases) for cases in runs),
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
    return math.expm1(sequential.reach(launches, sequential.deviation(ratios), family=1))
