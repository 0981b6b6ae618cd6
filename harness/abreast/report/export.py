"""Results and histories in a chosen format, as text or as files, with no private text in them."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from abreast.analysis.trends import History
from abreast.errors import BadInput
from abreast.report import (
    comparison,
    history,
    html,
    markdown,
    measurement,
    output_checks,
    quality,
    scenarios,
    text,
)
from abreast.report.annotations import as_annotations
from abreast.report.blocks import Command, Heading, Paragraph, ReportBlock, Warnings
from abreast.report.data import as_csv, as_junit, as_vllm_bench
from abreast.report.plots import plot
from abreast.report.text import MARK
from abreast.results.head import FORMAT
from abreast.results.result import Result
from abreast.results.sharing import for_reports
from abreast.system.files import has_mark, protect_foreign_file, write_atomically

_PLAIN = {"csv": as_csv, "junit": as_junit, "vllm-bench": as_vllm_bench, "github": as_annotations}


def render(
    reported: Sequence[Result | History], format: str, plots: Sequence[str | None] = ()
) -> str:
    """Returns the text of a report. `plots` are the URLs of the images beside a Markdown file."""
    reported = [for_reports(each) if isinstance(each, Result) else each for each in reported]
    if format in _PLAIN:
        return _PLAIN[format]([each for each in reported if isinstance(each, Result)])
    if format == "json":
        parts = [each.summary if isinstance(each, Result) else each for each in reported]
        dumped = [part.model_dump(mode="json") for part in parts]
        return json.dumps(dumped[0] if len(dumped) == 1 else dumped, indent=2) + "\n"
    if format == "html":
        sections = [(blocks(each), plot(each)) for each in reported]
        names = (each.suite if isinstance(each, Result) else "history" for each in reported)
        return html.render(f"abreast: {', '.join(dict.fromkeys(names))}", sections)
    spelled = map(markdown.render, map(blocks, reported), plots or [None] * len(reported))
    return markdown.HEADER + "\n".join(spelled)


def write(reported: Sequence[Result | History], format: str, path: Path) -> list[Path]:
    """Writes a report, and Markdown's plots beside it. Returns the files written."""
    if path.is_dir() or path.suffix.lower() == ".png":
        raise BadInput(f"Cannot write a report to {path}; give --output a name such as report.md.")
    if has_mark(path, FORMAT):
        raise BadInput(f"{path} is a result, and would be lost; choose another --output.")
    images: list[Path | None] = []
    if format == "markdown" and (path.is_file() or not path.exists()):
        for index, each in enumerate(reported, 1):
            beside = path.with_name(path.stem + (f"-{index}.png" if len(reported) > 1 else ".png"))
            protect_foreign_file(beside, MARK)
            if image := plot(each):
                write_atomically(beside, image)
            images.append(beside if image else None)
    names = [quote(image.name) if image else None for image in images]
    write_atomically(path, render(reported, format, names).encode())
    return [path, *filter(None, images)]


def blocks(reported: Result | History) -> list[ReportBlock]:
    """Returns the report that suits a history, or a result of its kind."""
    if isinstance(reported, History):
        return list(history.blocks(reported))
    reported = for_reports(reported)
    if reported.is_empty:
        status = "out of time" if reported.status == "complete" else text.status(reported)
        headline = f"NO VERDICT ({status}): nothing was measured."
        why = Warnings(Paragraph(lead="Warnings"), text.warnings(reported))
        unknown = scenarios.left_out(reported) if reported.status == "complete" else ()
        return [Heading(headline, verdict="error"), *unknown, why, Command(reported.command)]
    if reported.kind == "import" and reported.accuracies:
        return list(quality.of_logs(reported))
    by_kind = {"compare": comparison.blocks, "check": output_checks.blocks}
    return list(by_kind.get(reported.kind, measurement.blocks)(reported))
