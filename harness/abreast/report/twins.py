"""Twins in a report: how many came out each way, and a row for each."""

from collections import Counter
from collections.abc import Iterator

from abreast.report.blocks import Folded, Paragraph, ReportBlock, Table
from abreast.results.findings import FORWARD_PASS, Finding
from abreast.results.result import Result
from abreast.system.text import counted, first_few

_ORDER = ("right", "fixed", "WRONG", "already wrong", "waived", "not judged")
_FEW = 12  # rows that a terminal shows


def findings(result: Result) -> list[Finding]:
    """Returns one for each twin that was checked."""
    return [each for each in result.findings if each.name == FORWARD_PASS]


def tally(result: Result) -> str:
    """Returns how many came out each way."""
    counts = Counter(_word(result, each) for each in findings(result))
    return ", ".join(f"{counts[word]} {word.lower()}" for word in _ORDER if counts[word])


def sentences(result: Result) -> Iterator[Paragraph]:
    """Yields what a comparison's twins showed, and any that the candidate mends."""
    if found := findings(result):
        yield Paragraph(f"Checked on {counted(len(found), 'twin')}: {tally(result)}.")
    if fixes := [each.case for each in found if each.is_fix]:
        what = "the candidate agrees with transformers, and the baseline did not, on"
        yield Paragraph(f"{what} {first_few(fixes, 5)}.", lead="A fix:")


def table(result: Result) -> Table:
    """Returns a row for each twin."""
    rows = [[each.case, _word(result, each), each.detail] for each in findings(result)]
    return Table(["Twin", "Outcome", "Detail"], rows, 3)


def folded(result: Result) -> Iterator[ReportBlock]:
    """Yields the table of a comparison, if it has twins."""
    if found := findings(result):
        yield Folded("The twins that were checked", [table(result)], len(found) <= _FEW)


def _word(result: Result, finding: Finding) -> str:
    if finding.status != "failed":
        return (
            "fixed" if finding.is_fix else "right" if finding.status == "passed" else "not judged"
        )
    is_waived = FORWARD_PASS in result.case(finding.case).settings.waivers
    return "already wrong" if finding.exemption else "waived" if is_waived else "WRONG"
