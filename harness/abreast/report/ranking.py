"""The report's answer to "which configuration should I deploy?"."""

from collections.abc import Iterator

from abreast.report import text
from abreast.report.blocks import Paragraph, ReportBlock, Table
from abreast.results.result import Result
from abreast.results.summary import Configuration, Ranking
from abreast.system.text import first_few

_MOST_NAMED = 3


def blocks(result: Result) -> Iterator[ReportBlock]:
    """Yields each ranking as a few sentences and a table."""
    for ranking in result.summary.rankings:
        rows = {row.case: row for row in ranking.configurations}
        aim = text.latency_targets(result.case(ranking.first))
        label = text.caveat(result)
        if ranking.best is None:
            lack = f"has {aim}" if aim else "answers every request"
            yield Paragraph(lead=f"{label}No configuration {lack}.")
        else:
            best, scope = rows[ranking.best], f" with {aim}" if aim else ""
            lead = f"{label}The best configuration{scope} is {best.case}."
            yield Paragraph(" ".join(_about_the_best(ranking, best)), lead)
        yield _table(ranking, latencies(result, ranking))
    if result.summary.rankings and (skipped := [skip.case for skip in result.skips]):
        names = first_few(skipped, _MOST_NAMED)
        yield Paragraph(f"These could not be run, and are not ranked: {names}.")


def latencies(result: Result, ranking: Ranking) -> list[str]:
    """Returns the kinds of latency to show: TTFT, TPOT, and any other that has a target."""
    goodput = next(case for case in result.cases if case.name == ranking.first).settings.goodput
    kinds = dict.fromkeys(["ttft", "tpot", *(kind for kind in goodput if goodput[kind])])
    return [k for k in kinds if all(f"p90_{k}_ms" in row.metrics for row in ranking.configurations)]


def _about_the_best(ranking: Ranking, best: Configuration) -> Iterator[str]:
    title = text.metric_title(ranking.metric)
    if best.case == ranking.first:
        yield f"It is the first of the matrix, which is ranked by {title}."
    else:
        doubt = f" (95% interval {text.interval(best.interval)})" if best.interval else ""
        yield f"In {title} it is {text.times(best.speedup)} as good as {ranking.first}{doubt}."
    if ranking.launches == 1:
        yield (
            "Each was launched once, so the order may be noise; "
            "to find out, pass --repeats 3 and leave out --ray."
        )
    elif len(ranking.tied) > _MOST_NAMED:
        yield f"{len(ranking.tied):,} others, marked as tied, cannot be told from it."
    elif ranking.tied:
        yield f"It cannot be told from {' or '.join(ranking.tied)}."
    elif sum(row.is_fit for row in ranking.configurations) > 1:
        yield "Its lead over the next is more than noise."
    if missed := best.launches_missing_targets:
        yield f"It missed the latency targets on {missed} of its {ranking.launches} launches."
    if best.outputs_differing:
        yield (
            f"{best.outputs_differing:,} of its {best.outputs_compared:,} outputs differ from "
            "the first configuration's; `abreast compare` can tell whether that is rounding."
        )


def _table(ranking: Ranking, kinds: list[str]) -> Table:
    names = [ranking.metric, "output_throughput", *(f"p90_{kind}_ms" for kind in kinds)]
    if all("goodput_share" in row.metrics for row in ranking.configurations):
        names.append("goodput_share")
    lead, *others = dict.fromkeys(names)
    rows = [
        [
            str(rank),
            row.case,
            _standing(ranking, row),
            "the first" if row.case == ranking.first else _outputs(row),
            text.number(row.metrics[lead]),
            text.times(row.speedup),
            text.interval(row.interval),
            *(text.number(row.metrics[name]) for name in others),
        ]
        for rank, row in enumerate(ranking.configurations, 1)
    ]
    headings = ["Rank", "Configuration", "Standing", "Outputs", text.metric_heading(lead, None)]
    headings += ["Against the first", "95% interval"]
    return Table(headings + [text.metric_heading(name, None) for name in others], rows, 4)


def _standing(ranking: Ranking, row: Configuration) -> str:
    if row.meets_targets is False:
        return "misses the targets"
    words = "best" if row.case == ranking.best else "tied" if row.case in ranking.tied else "behind"
    failed = f"{row.failed_requests:,} failed"
    return failed if not row.is_fit else f"{words}; {failed}" if row.failed_requests else words


def _outputs(row: Configuration) -> str:
    if row.outputs_differing:
        return f"{row.outputs_differing:,} of {row.outputs_compared:,} DIFFER"
    return "same" if row.outputs_compared else "not compared"
