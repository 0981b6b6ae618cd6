"""The tables and sentences of a case that has conversations."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from statistics import median

from abreast.report import text
from abreast.report.blocks import Folded, Paragraph, ReportBlock, Table
from abreast.results.result import Result
from abreast.results.summary import Band, ConversationFigures
from abreast.system.text import counted

_STEADY = ("output_throughput", "request_goodput", "median_ttft_ms", "p90_ttft_ms")


def blocks(result: Result) -> Iterator[ReportBlock]:
    """Yields the whole times and the cache, the steady state, and the times to the first token."""
    if not (rows := result.summary.conversations):
        return
    yield from map(Paragraph, _paired(result, rows) if result.kind == "compare" else ())
    yield _overview(result, rows)
    yield from _steady(result, rows)
    bands = [
        table
        for _, group in groupby(rows, lambda row: row.case)
        for own in [list(group)]
        for table in (
            _by_band(result, own, "turn", lambda row: row.ttft_by_turn),
            _by_band(result, own, "context (tokens)", lambda row: row.ttft_by_context),
        )
    ]
    if len(result.cases) == 1:
        yield from bands
    else:
        yield Folded("The time to the first token, by turn and by context", [*bands], False)


def _name(result: Result, row: ConversationFigures) -> str:
    if result.kind != "compare":
        return row.target
    return text.sides(result)[[each.name for each in result.targets].index(row.target)]


def _paired(result: Result, rows: Sequence[ConversationFigures]) -> Iterator[str]:
    for case, group in groupby(rows, lambda row: row.case):
        waits = [row.waits_s for row in group]
        pairs = enumerate(zip(*waits, strict=True), 1) if len(waits) == 2 else ()
        if changes := {number: new / old - 1 for number, (old, new) in pairs if old}:
            worst, longer = (
                max(changes, key=changes.__getitem__),
                sum(c > 0 for c in changes.values()),
            )
            yield (
                f"Of {counted(len(changes), 'paired conversation')}{text.where(result, case)}, "
                f"{longer:,} waited longer on the candidate. The median change is "
                f"{text.signed(median(changes.values()))}, and the worst is "
                f"{text.signed(changes[worst])}, in conversation {worst:,}."
            )


def _overview(result: Result, rows: Sequence[ConversationFigures]) -> Table:
    def best(row: ConversationFigures) -> str:
        if row.best_in_blocks is None:
            return f"{row.best_hit_rate:.1f}%"
        return f"{row.best_hit_rate:.1f}% ({row.best_in_blocks:.1f}% in blocks of {row.block_size})"

    headings = ["Case", "Target", "Conversations", "Median time (s)", "p90 time (s)"]
    cells = [
        [
            *(row.case, _name(result, row), f"{row.conversations:,}"),
            *(text.number(row.median_s), text.number(row.p90_s)),
            "not told" if row.cache_hit_rate is None else f"{row.cache_hit_rate:.1f}%",
            best(row),
        ]
        for row in rows
    ]
    table = Table([*headings, "Cache hit rate", "The best possible"], cells, 2)
    return text.without_lone_case(result, table)


def _steady(result: Result, rows: Sequence[ConversationFigures]) -> Iterator[ReportBlock]:
    states = [(row, row.steady) for row in rows if row.steady]
    names = [name for name in _STEADY if any(name in state.metrics for _, state in states)]
    cells = [
        [
            *(row.case, _name(result, row), f"{state.from_s:,.1f} to {state.to_s:,.1f}"),
            f"{state.requests:,.0f}",
            *(text.number(state.metrics[n]) if n in state.metrics else "-" for n in names),
        ]
        for row, state in states
    ]
    headings = ["Case", "Without ramp-up and drain", "Seconds", "Requests"]
    headings += [text.metric_heading(name, None) for name in names]
    yield text.without_lone_case(result, Table(headings, cells, 2))
    if len(states) < len(rows):
        which = "Some trials are" if states else "The trial is"
        yield Paragraph(f"{which} all ramp-up and drain; a steady state needs more conversations.")


def _by_band(
    result: Result,
    rows: Sequence[ConversationFigures],
    title: str,
    bands_of: Callable[[ConversationFigures], list[Band]],
) -> Table:
    cells = []
    for bands in zip(*map(bands_of, rows), strict=True):
        ends = dict.fromkeys(f"{end:,}" for end in (bands[0].first, bands[0].last))
        times = [text.number(ms) for band in bands for ms in (band.median_ms, band.p90_ms)]
        cells.append([" to ".join(ends), f"{bands[0].requests:,}", *times])
    who = [f"{_name(result, row)}: " if rows[1:] else "" for row in rows]
    headings = [f"{name}{point} (ms)" for name in who for point in ("median", "p90")]
    return Table(
        [f"TTFT by {title}{text.where(result, rows[0].case)}", "Requests", *headings], cells, 1
    )
