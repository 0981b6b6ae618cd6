"""Output checks in words: the answer, a row for each check, and each failure in full."""

from collections import Counter
from collections.abc import Iterable, Iterator

from abreast.report import method, quality, subjects, text
from abreast.report.blocks import (
    Bullets,
    Command,
    Folded,
    Heading,
    Paragraph,
    ReportBlock,
    Table,
    Warnings,
)
from abreast.results.findings import Evidence
from abreast.results.result import Result
from abreast.results.summary import CheckSummary
from abreast.system.dotted import flatten
from abreast.system.text import counted, pairs

_MOST_FAILURES, _MOST_REQUESTS = 3, 4  # shown in full; the result has the rest


def blocks(result: Result) -> Iterator[ReportBlock]:
    """Yields the whole report of `check`."""
    checks, verdict = result.summary.checks, result.summary.verdict
    wrong = list(dict.fromkeys(check.name for check in checks if check.counts))
    opening = {"pass": "PASS", "regression": "WRONG OUTPUTS", "inconclusive": "INCONCLUSIVE"}
    names = f" ({', '.join(wrong)})" if wrong else ""
    opening |= {} if wrong else {"regression": "WORSE QUALITY"}
    if wrong and all(each.about == "speed" for each in result.summary.that_are("broken")):
        opening["regression"] = "TOO SLOW"
    who = result.targets[0].name if result.can.has_front_end else result.targets[0].text
    who += " (emulated)" if result.summary.emulated else ""
    for subject, found in subjects.findings(result).items():  # such a check runs alone
        word = opening.get(verdict, f"NO VERDICT ({text.status(result)})")
        counts = f"of {subjects.number(subject, found)} on {who}, {subjects.tally(result, found)}"
        yield Heading(f"{word}: {counts}.", verdict=verdict)
        yield from (subjects.table(result, subject, found), *failures(result), *_closing(result))
        return
    of_quality = "".join(f"; {clause}" for clause in quality.clauses(result))
    yield Heading(
        f"{opening.get(verdict, f'NO VERDICT ({text.status(result)})')}: of "
        f"{counted(len(checks), 'check')} on {who}, "
        f"{tally(result, checks)}{names}{no_reference(result)}{of_quality}.",
        verdict=verdict,
    )
    rows = [
        [c.case, c.name, _word(result, c), c.detail + (f" ({c.excuse})" if c.excuse else "")]
        for c in checks
    ]
    yield text.without_lone_case(result, Table(["Case", "Check", "Outcome", "Detail"], rows, 4))
    yield from quality.blocks(result)
    yield from (*failures(result), *_closing(result))


def _closing(result: Result) -> Iterator[ReportBlock]:
    yield Warnings(Paragraph(lead="Warnings"), text.warnings(result))
    yield Bullets([], [*method.workloads(result), *method.environment(result)])
    yield Command(result.command)


def tally(result: Result, checks: Iterable[CheckSummary]) -> str:
    """Returns how many of these checks came out each way."""
    counts = Counter(_word(result, check).lower() for check in checks)
    order = ("passed", "skipped", "waived", "known difference", "already there", "failed")
    return ", ".join(f"{counts[word]} {word}" for word in order if counts[word])


def no_reference(result: Result) -> str:
    """Returns the end of a sentence about checks, if they lacked a reference that was wanted."""
    failed = any(judge.failure for judge in result.judges)
    return ", but the reference model could not be loaded" if failed else ""


def _word(result: Result, check: CheckSummary) -> str:
    if check.excuse and check.status == "failed":
        finding = result.finding(check.case, check.name, check.target)
        return (finding and finding.exemption) or "waived"
    return "FAILED" if check.status == "failed" else check.status


def failures(result: Result) -> Iterator[ReportBlock]:
    """Yields the first failures in full, and then how outputs were judged."""
    yield from (*evidence(result), *judging(result))


def evidence(result: Result) -> Iterator[ReportBlock]:
    """Yields the first failures in full."""
    found = [(c, c.evidence) for c in result.summary.checks if c.evidence and c.counts]
    for check, own in found[:_MOST_FAILURES]:
        on = "" if result.case(check.case).is_timed else f" on {check.case}"
        yield Paragraph(lead=f"{check.name} failed{on}")
        yield from (Bullets(list(_lines(check, own))), Command(own.command, "Repeat it"))


def judging(result: Result) -> Iterator[ReportBlock]:
    """Yields how outputs were judged."""
    yield from _by_position(result)
    yield from map(Paragraph, dict.fromkeys(_judges(result)))


def _by_position(result: Result) -> Iterator[ReportBlock]:
    measured = [finding for finding in result.findings if finding.errors]
    rows = [
        [
            *(finding.case, finding.name, f"{band.first:,} to {band.last:,}", f"{band.tokens:,}"),
            *(f"{band.error:.2g}", f"{band.floor:.2g}", text.times(band.error / (band.floor or 1))),
        ]
        for finding in measured
        for band in finding.errors
    ]
    headings = ["Case", "Check", "Positions", "Tokens", "Mean error", "Floor", "Ratio"]
    table = text.without_lone_value(Table(headings, rows, 3))
    if rows:
        is_wanted = result.kind == "check" or any(each.status == "failed" for each in measured)
        yield Folded("The error of log-probabilities, by position", [table], on_terminal=is_wanted)


def differences(result: Result) -> Iterator[ReportBlock]:
    """Yields the text on both sides of where outputs part, if any do."""
    rows = []
    for each in result.differences:
        if (case := result.case(each.case)).settings.thin_model or case.has_words:
            continue  # the text of random weights tells a reader nothing
        request = case.workload.request_name(each.request)
        place = f"{request.removeprefix('request ')}, {each.where}"
        rows.append([each.case, each.target, place, each.shared, each.baseline, each.candidate])
    headings = ["Case", "Target", "Request", "Both wrote"]
    headings += ["Then the baseline", "Then the candidate"]
    if rows:
        width = 6 if any(any(row[3:]) for row in rows) else 3  # private text is left out
        table = Table(headings[:width], [row[:width] for row in rows], width)
        table = text.without_lone_case(result, table)
        yield Folded("Where the outputs first differ", [table], on_terminal=False)


def _lines(check: CheckSummary, evidence: Evidence) -> Iterator[str]:
    yield f"{check.detail[0].upper()}{check.detail[1:]}."
    if evidence.context:
        yield f"In context: {evidence.context}"
    if evidence.options:
        yield f"Engine options: {pairs(flatten(evidence.options))}"
    places = sorted(range(len(evidence.probes)), key=lambda place: place != evidence.request)
    for place in places[: _MOST_REQUESTS if len(places) <= _MOST_REQUESTS else 1]:
        probe = evidence.probes[place]
        if probe.payload:
            yield f"Request {place} of {len(places)}: {pairs(probe.payload.shown())}"
            continue
        seed = {"seed": probe.seed} if probe.temperature and probe.seeded else {}
        settings = {"max_tokens": probe.max_tokens} | seed | probe.changed()
        unsaid = {"prompt"} if seed else {"prompt", "seed"}
        settings = {name: value for name, value in settings.items() if name not in unsaid}
        yield (
            f"Request {place} of {len(places)}: a prompt of "
            f"{counted(len(probe.prompt), 'token')}, {pairs(settings)}"
        )


def _judges(result: Result) -> Iterator[str]:
    for judge in (judge for judge in result.judges if judge.tolerance or judge.largest_error):
        used = f"; the largest that passed was {judge.largest_error:.2g}"
        if judge.quantisation:
            yield (
                f"The engine runs with {judge.quantisation}, so only its mean divergence is held "
                "to the reference. Its tokens are judged by its own log-probabilities."
            )
        elif judge.replaces:
            yield (
                f"Judged by the baseline's prompt log-probabilities in {judge.reference_dtype}, to "
                f"within {judge.tolerance:.2g}{used if judge.largest_error else ''}."
            )
        elif judge.reference_dtype:
            yield (
                f"Judged by {judge.reference} in {judge.reference_dtype}. Rounding in "
                f"{judge.dtype} was measured to explain errors of up to {judge.tolerance:.2g} in "
                f"{judge.measure}{used if judge.largest_error else ''}."
            )
        else:
            yield (
                "No reference model: judged by the engine's own log-probabilities, to within "
                f"{judge.tolerance:.2g}, which cannot show a fault that they share."
            )
