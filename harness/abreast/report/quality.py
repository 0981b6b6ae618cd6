"""Quality in words: its part of a headline, its table, and the answers that flipped."""

from collections.abc import Iterator

from abreast.errors import one_line
from abreast.report import text
from abreast.report.blocks import Command, Folded, Heading, Paragraph, ReportBlock, Table, Warnings
from abreast.results.quality import Accuracy, QualitySummary
from abreast.results.result import Result
from abreast.stats.sequential import ERROR_RATE
from abreast.system.text import counted

_TITLES = {
    "kl_divergence": "mean KL divergence",
    "top1_agreement": "top-1 agreement",
    "perplexity": "perplexity",
    "accuracy": "accuracy",
}
_WORST_FIRST = ("worse", "inconclusive", "same", "better")
_MOST_FLIPS = 10  # each way; the result has them all


def is_worse(result: Result) -> bool:
    """Returns whether any measure of quality is beyond its limit."""
    return any(row.verdict == "worse" for row in result.summary.quality)


def clauses(result: Result) -> list[str]:
    """Returns those of a headline: the divergence, the accuracy, and any other that decides."""
    worst: dict[str, QualitySummary] = {}
    for row in sorted(result.summary.quality, key=lambda row: _WORST_FIRST.index(row.verdict)):
        worst.setdefault(row.name, row)
    kl = worst.get("kl_divergence")
    telling = _WORST_FIRST[: min(2, _WORST_FIRST.index(kl.verdict))] if kl else ()
    rows = (worst[name] for name in _TITLES if name in worst)
    return [clause(r) for r in rows if r is kl or r.name == "accuracy" or r.verdict in telling]


def clause(row: QualitySummary) -> str:
    """Returns one measure in words."""
    old, new, limit = (_figure(row, value) for value in (row.baseline, row.candidate, row.limit))
    if row.name == "accuracy":
        return f"accuracy {old} to {new}, {_of_accuracy(row)}"
    where = {"worse": "beyond", "inconclusive": "too near"}.get(row.verdict)
    name = "KL" if row.name == "kl_divergence" else _TITLES[row.name]
    return f"{name} {new}" + (f", {where} the limit of {limit}" if where else "")


def _of_accuracy(row: QualitySummary) -> str:
    assert row.p_value is not None and row.least_loss is not None  # noqa: PT018
    if row.verdict == "inconclusive":
        return (
            f"but the baseline is not shown to beat guessing ({row.chance or 0:.1%}), so no loss "
            "could show; give a longer or an easier task"
        )
    if row.p_value >= 2 * ERROR_RATE:
        return f"no loss shown (it could show {100 * row.least_loss:.2g} points)"
    words = {"worse": "a loss", "better": "a gain"}.get(row.verdict, "a loss that may be allowed")
    return f"{words} (p = {row.p_value:.2g})"


def _figure(row: QualitySummary, value: float) -> str:
    if row.name in ("accuracy", "top1_agreement"):
        return f"{value:.1%}"
    return text.number(value) if row.name == "perplexity" else f"{value:.3g}"


def blocks(result: Result) -> Iterator[ReportBlock]:
    """Yields the table, what it rests on, and the answers that flipped."""
    rows = []
    for row in result.summary.quality:
        values = (row.baseline, row.candidate, *row.interval, row.limit)
        old, new, low, high, limit = (_figure(row, value) for value in values)
        rows.append([row.case, _TITLES[row.name], old, new, f"{low} to {high}", limit, row.verdict])
    level = f"{1 - 2 * ERROR_RATE:.0%} interval"
    table = Table(["Case", "Quality", "Baseline", "Candidate", level, "Limit", "Verdict"], rows, 2)
    yield text.without_lone_value(table)
    yield from map(Paragraph, _methods(result))
    yield from (block for accuracy in result.accuracies[:1] for block in _flips(result, accuracy))


def _flips(result: Result, accuracy: Accuracy) -> Iterator[ReportBlock]:
    flips = [
        (word, flip)
        for word, is_lost in (("lost", True), ("gained", False))
        for flip in [each for each in accuracy.flips if each.is_lost == is_lost][:_MOST_FLIPS]
    ]
    if result.case(accuracy.case).has_private_questions:
        table = Table(["Answer", "Row"], [[word, str(flip.row or "-")] for word, flip in flips], 2)
    else:
        cells = ((word, flip.question, flip.expected, *flip.answers) for word, flip in flips)
        rows = [[one_line(cell, 120) for cell in row] for row in cells]
        table = Table(["Answer", "Question", "Expected", "Baseline", "Candidate"], rows, 5)
    if flips:
        yield Folded("The first answers that flipped", [table], on_terminal=False)


def beside_speed(result: Result) -> Iterator[ReportBlock]:
    """Yields one table of a run's targets, with each one's speed and quality."""
    found = {(row.case, row.target, str(row.name)): row for row in result.summary.quality}
    names = [name for name in _TITLES if any(key[2] == name for key in found)]
    lead, rows = result.shown_metrics[0], {}
    for metric in (each for each in result.summary.metrics if each.name == lead):
        own = [found.get((metric.case, metric.candidate_target, name)) for name in names]
        if any(own):
            old = [_figure(row, row.baseline) if row else "-" for row in own]
            new = [_with_interval(row) if row else "-" for row in own]
            speedup = f"{text.times(metric.speedup or 0)} ({text.interval(metric.interval)})"
            rows[metric.case, metric.baseline_target] = [text.number(metric.baseline), "-", *old]
            speeds = [text.number(metric.candidate or 0), speedup.removesuffix(" (-)")]
            rows[metric.case, str(metric.candidate_target)] = speeds + new
    headings = ["Case", "Target", text.metric_heading(lead, None), "Speed-up"]
    cells = [[*key, *figures] for key, figures in rows.items()]
    if cells:
        yield text.without_lone_value(
            Table([*headings, *map(_TITLES.__getitem__, names)], cells, 2)
        )
        levels = f"Intervals are at 95% for speed, and {1 - 2 * ERROR_RATE:.0%} for quality."
        yield Paragraph(" ".join([*_methods(result), levels]))


def _with_interval(row: QualitySummary) -> str:
    middle, low, high = (_figure(row, value) for value in (row.candidate, *row.interval))
    return f"{middle} ({low} to {high})"


def _methods(result: Result) -> Iterator[str]:
    are_many = len(result.targets) > 2
    for fidelity in result.fidelities[:1]:
        tokens = sum(len(each) - 1 for each in fidelity.texts)
        yield (
            f"{'All targets' if are_many else 'Both sides'} scored the same {tokens:,} tokens, in "
            f"{len(fidelity.texts)} texts from the dataset {fidelity.dataset}."
        )
    rows = {(r.case, r.target): r for r in result.summary.quality if r.name == "accuracy"}
    for found in result.accuracies:
        row, who = rows[found.case, found.target], found.target if are_many else "the candidate"
        where = f" ({found.case})" if len({case for case, _ in rows}) > 1 else ""
        yield (
            f"Of {counted(found.questions, 'question')} from {found.task}{where}, {found.method}, "
            f"{who} lost {row.lost} and gained {row.gained}. McNemar's exact test gives "
            f"p = {row.p_value:.2g}, and would show a loss of {100 * (row.least_loss or 0):.2g} "
            "points or more."
        )


def of_logs(result: Result) -> Iterator[ReportBlock]:
    """Yields the whole report of two sample logs."""
    word = "WORSE QUALITY" if is_worse(result) else result.summary.verdict.upper()
    opening = f"{word}: " if result.is_gate else ""
    [words] = clauses(result)
    headline = f"{opening}{words}."
    yield Heading(
        headline[0].upper() + headline[1:], verdict=result.summary.verdict if result.is_gate else ""
    )
    old, new = result.targets
    yield Paragraph(f"Baseline: {old.text}. Candidate: {new.text}. Nothing was timed.")
    yield from blocks(result)
    yield Warnings(Paragraph(lead="Warnings"), text.warnings(result))
    yield Command(result.command)
