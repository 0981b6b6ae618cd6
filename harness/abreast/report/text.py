"""Figures and users' words, as reports print them."""

import math
from collections.abc import Mapping

from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.summary import MetricSummary

MARK = "abreast-report"  # near the start of the files we may replace on a later run


def number(value: float) -> str:
    """At least three significant digits, and never an exponent."""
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


def percent(share: float) -> str:
    return f"{share * 100:g}%"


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


def pairs(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def change_in(metric: MetricSummary, speedup: float | None = None) -> float:
    """Returns its speed-up, or another, as a change: a slower engine has more latency."""
    speedup = next(each for each in (speedup, metric.speedup, 1) if each is not None)
    higher_is_better = metric.name not in METRICS or METRICS[metric.name].higher_is_better
    return (speedup if higher_is_better else 1 / speedup) - 1


def bounds(metric: MetricSummary) -> str:
    """Returns its interval as changes."""
    if not metric.interval:
        return "-"
    low, high = sorted(change_in(metric, speedup) for speedup in metric.interval)
    return f"{signed(low)} to {signed(high)}"


def level(result: Result) -> str:
    """Returns the name of a comparison's interval."""
    assert result.gate
    return f"{1 - 2 * result.gate.error_rate:.0%} interval"
