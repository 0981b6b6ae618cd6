"""Points on their lines, with what has changed along each."""

import contextlib
import math
from collections import defaultdict
from datetime import datetime, timezone

from pydantic import BaseModel

from abreast.errors import BadInput
from abreast.results.metrics import METRICS
from abreast.results.points import Key, Point, Points
from abreast.results.summary import Verdict
from abreast.stats.drift import chain, change_points, worst_drift
from abreast.system.text import counted


class Change(BaseModel):
    """A step in a trend's level."""

    started: datetime
    code: str
    ratio: float  # of the new level to the old


class Trend(BaseModel):
    """One metric of one engine, case and workload on one kind of machine, over time."""

    machine: str
    suite: str
    case: str
    model: str
    engine: str
    metric: str
    started: list[datetime]
    values: list[float]
    unit: str
    intervals: list[tuple[float, float] | None]  # of each value
    codes: list[str]  # likewise its commit or version
    changes: list[Change]
    chained: list[float]  # the speed-up over the first baseline, after each comparison
    chained_intervals: list[tuple[float, float]]
    chained_codes: list[str]
    drift: float | None = None  # the newest code's speed-up over its best forebear
    drift_interval: tuple[float, float] | None = None
    drift_comparisons: int = 0
    crept: bool = False  # surely slower, and by more than the margin


class History(BaseModel):
    """All the trends of a folder."""

    trends: list[Trend]
    warnings: list[str]

    @property
    def verdict(self) -> Verdict:
        """A regression if small slowdowns have added up along any trend."""
        return "regression" if any(trend.crept for trend in self.trends) else "pass"


def trends_of(points: Points, since: str | None = None) -> History:
    """Sorts the points from a date on into lines. Raises BadInput if there is none."""
    first = _moment(since)
    lines: dict[Key, list[Point]] = defaultdict(list)
    for key, point in points.read:
        if point.started >= first:
            lines[key].append(point)
    warnings = [
        f"Left out {counted(len(paths), why.value)}, such as {paths[0]}."
        for why, paths in points.left_out.items()
    ]
    if not lines:
        refusal = "The folder holds no finished measurement; name another, or drop --since."
        raise BadInput(" ".join([refusal, *warnings]))
    if (machines := len({key.machine for key in lines})) > 1:
        warnings.append(f"The results come from {machines} kinds of machine, which are kept apart.")
    if len({key._replace(work="") for key in lines}) < len(lines):
        warnings.append("A case's requests or settings changed, and each version has its own row.")
    trends = [_trend(key, sorted(line, key=lambda p: p.started)) for key, line in lines.items()]
    trends.sort(key=lambda t: (t.machine, t.suite, t.case, t.engine, t.metric, t.started[0]))
    return History(trends=trends, warnings=warnings)


def _moment(since: str | None) -> datetime:
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(since or "1970-01-01")
        return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    raise BadInput(f"--since {since!r} is no date; write it like 2026-12-31.")


def _trend(key: Key, points: list[Point]) -> Trend:
    values, margin = [point.value for point in points], points[-1].margin
    levels = chain(point.link for point in points if point.link)
    trend = Trend(
        **key._asdict(),
        started=[point.started for point in points],
        values=values,
        unit=points[-1].unit,
        intervals=[point.interval for point in points],
        codes=[point.code for point in points],
        changes=[
            Change(started=points[place].started, code=points[place].code, ratio=ratio)
            for place, ratio in change_points(values)
            if abs(math.log(ratio)) > math.log1p(margin) / 2
        ],
        chained=[level.ratio() for level in levels],
        chained_intervals=[level.interval for level in levels],
        chained_codes=[point.code for point in points if point.link],
    )
    if drift := levels and worst_drift(levels[-1]):
        trend.drift, trend.drift_interval, trend.drift_comparisons = drift
        limit, is_cost = 1 / (1 + margin), key.metric in METRICS and METRICS[key.metric].is_cost
        trend.crept = drift.interval[1] < (limit if is_cost else 1) and drift.speedup < limit
    return trend
