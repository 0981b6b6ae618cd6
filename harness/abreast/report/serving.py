"""Serving under load: a row for each load, and the capacity."""

from collections.abc import Iterator

from abreast.report import text
from abreast.report.blocks import Table
from abreast.report.tables import metric_heading
from abreast.results.records import Capacity
from abreast.results.result import Result


def tables(result: Result) -> Iterator[Table]:
    thin = {m.name: m for m in result.summary.metrics if m.samples is not None}
    points = result.summary.loads
    names = [name for name in result.shown_metrics if any(name in p.metrics for p in points)]
    for target in dict.fromkeys(point.target for point in points):
        rows = [
            [
                point.case,
                *(text.number(point.metrics[n]) if n in point.metrics else "-" for n in names),
                ", ".join(f"{n:,} {cause}" for cause, n in point.failures.items()) or "none",
            ]
            for point in points
            if point.target == target
        ]
        headings = [metric_heading(name, thin.get(name)) for name in names]
        yield Table([target, *headings, "Failed"], rows, 1)
    if result.summary.capacities:
        rows = [
            [own.target, text.number(t.rate), f"{t.requests:,}", f"{t.good_share:.0%}", _MET[t.met]]
            for own in result.summary.capacities
            for t in sorted(own.tried, key=lambda tried: tried.rate)
        ]
        yield Table(
            ["Capacity search", "Rate (req/s)", "Requests", "Within targets", "Met"], rows, 1
        )


_MET = {True: "yes", False: "no"}


def capacities(result: Result) -> Iterator[str]:
    settings = result.cases[-1].settings
    for own in result.summary.capacities:
        limits = " and ".join(
            f"{name.upper()} {limit:,g} ms" for name, limit in settings.goodput.items() if limit
        )
        share = text.percent(settings.capacity["share"])
        yield f"Capacity of {own.target}, with {share} of requests within {limits}: {_rate(own)}."


def _rate(own: Capacity) -> str:
    missed = [
        text.number(tried.rate)
        for tried in sorted(own.tried, key=lambda t: t.rate)
        if not tried.met
    ]
    if own.rate is None:
        return f"not met even at {missed[0]} requests/s"
    if missed:
        return f"{text.number(own.rate)} requests/s (missed at {missed[0]})"
    why = "the client could send no more" if own.client_limited else "the most that was tried"
    return f"at least {text.number(own.rate)} requests/s ({why})"
