"""Results in a chosen format, as text or as files."""

import json
from collections.abc import Sequence
from pathlib import Path

from abreast.errors import BadInput
from abreast.files import has_mark, protect_foreign_file, write_atomically
from abreast.report import (
    crossover_plot,
    csv,
    junit,
    load_plot,
    markdown,
    pairs_plot,
    pictures_plot,
    plot,
    vllm_bench,
)
from abreast.report.text import MARK
from abreast.results.schema import FORMAT, Result


def render(results: Sequence[Result], format: str, plots: Sequence[str | None] = ()) -> str:
    if format == "csv":
        return csv.render(results)
    if format == "vllm-bench":
        return vllm_bench.render(results)
    if format == "junit":
        return junit.render(results)
    if format == "json":
        summaries = [result.summary.model_dump() for result in results]
        return json.dumps(summaries[0] if len(results) == 1 else summaries, indent=2) + "\n"
    sections = map(markdown.render, results, plots or [None] * len(results))
    return markdown.HEADER + "\n".join(sections)


def write(results: Sequence[Result], format: str, path: Path) -> list[Path]:
    """Markdown gets each result's plot beside it. Returns the files written."""
    if path.is_dir() or path.suffix.lower() == ".png":
        raise BadInput(f"Cannot write a report to {path}; give --output a name such as report.md.")
    if has_mark(path, FORMAT):
        raise BadInput(f"{path} is a result, and would be lost; choose another --output.")
    images: list[Path | None] = []
    if format == "markdown" and (path.is_file() or not path.exists()):
        for index, result in enumerate(results, 1):
            beside = path.with_name(path.stem + (f"-{index}.png" if len(results) > 1 else ".png"))
            protect_foreign_file(beside, MARK)
            if image := _plot(result):
                write_atomically(beside, image)
            images.append(beside if image else None)
    names = [image.name if image else None for image in images]
    write_atomically(path, render(results, format, names).encode())
    return [path, *filter(None, images)]


def _plot(result: Result) -> bytes | None:
    if result.pictures:
        return pictures_plot.render(result)
    if result.gate:
        return pairs_plot.render(result)
    if len({point.case for point in result.summary.loads}) > 1:
        return load_plot.render(result)
    return crossover_plot.render(result) if result.summary.crossovers else plot.render(result)
