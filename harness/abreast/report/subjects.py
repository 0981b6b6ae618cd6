"""Twins and parsers in a report: how many came out each way, and a row for each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from abreast.report.blocks import Folded, Paragraph, ReportBlock, Table
from abreast.results.findings import SUBJECTS, Finding
from abreast.results.result import Result
from abreast.system.text import counted, first_few

_ORDER = ("right", "fixed", "WRONG", "TOO SLOW", "already wrong", "waived", "not judged")
_WORST_FIRST = ("WRONG", "TOO SLOW", "waived", "not judged", "fixed", "already wrong", "right")
_MENDED = {
    "twin": "the candidate agrees with transformers, and the baseline did not, on",
    "parser": "the candidate reads rightly what the baseline did not, in",
}
_FEW = 12  # rows that a terminal shows


def findings(result: Result) -> dict[str, list[Finding]]:
    """Returns those of twins and those of parsers, each under its word, if there are any."""
    found = defaultdict[str, list[Finding]](list)
    for each in (each for each in result.findings if each.name in SUBJECTS):
        found[SUBJECTS[each.name]].append(each)
    return found


def tally(result: Result, found: Sequence[Finding]) -> str:
    """Returns how many cases came out each way. Each counts by its worst finding."""
    words = sorted(
        ((_word(result, f), f.case) for f in found), key=lambda p: _WORST_FIRST.index(p[0])
    )
    counts = Counter({case: word for word, case in reversed(words)}.values())
    return ", ".join(f"{counts[word]} {word.lower()}" for word in _ORDER if counts[word])


def number(subject: str, found: Sequence[Finding]) -> str:
    """Returns how many cases these findings are of, as in "3 twins"."""
    return counted(len({each.case for each in found}), subject)


def sentences(result: Result) -> Iterator[Paragraph]:
    """Yields what a comparison's twins and parsers showed, and any that the candidate mends."""
    for subject, found in findings(result).items():
        yield Paragraph(f"Checked on {number(subject, found)}: {tally(result, found)}.")
        if fixes := [each.case for each in found if each.is_fix]:
            yield Paragraph(f"{_MENDED[subject]} {first_few(fixes, 5)}.", lead="A fix:")


def table(result: Result, subject: str, found: Sequence[Finding]) -> Table:
    """Returns a row for each finding."""
    rows = [[each.case, _word(result, each), each.detail] for each in found]
    return Table([subject.capitalize(), "Outcome", "Detail"], rows, 3)


def folded(result: Result) -> Iterator[ReportBlock]:
    """Yields the tables of a comparison."""
    for subject, found in findings(result).items():
        rows = table(result, subject, found)
        yield Folded(f"The {subject}s that were checked", [rows], len(found) <= _FEW)


def _word(result: Result, finding: Finding) -> str:
    if finding.status != "failed":
        return (
            "fixed" if finding.is_fix else "right" if finding.status == "passed" else "not judged"
        )
    if finding.exemption:
        return "already wrong"
    if finding.name in result.case(finding.case).settings.waivers:
        return "waived"
    return "TOO SLOW" if finding.is_of_time else "WRONG"
