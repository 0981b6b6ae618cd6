"""A result as the blocks of its report."""

from abreast.report import comparison, measurement, output_checks, text
from abreast.report.blocks import Command, Heading, Paragraph, ReportBlock, Warnings
from abreast.results.result import Result


def blocks(result: Result) -> list[ReportBlock]:
    """Returns the report that suits the result's kind."""
    if result.is_empty:
        headline = Heading(
            f"NO VERDICT ({text.status(result)}): nothing was measured.", verdict="error"
        )
        return [
            headline,
            Warnings(Paragraph(lead="Warnings"), result.summary.warnings),
            Command(result.command),
        ]
    by_kind = {"compare": comparison.blocks, "check": output_checks.blocks}
    return list(by_kind.get(result.kind, measurement.blocks)(result))
