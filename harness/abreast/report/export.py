"""Results and histories in a chosen format, as text or as files."""

import json
from collections.abc import Sequence
from pathlib import Path

from abreast.errors import BadInput
from abreast.history.trends import History
from abreast.report import (
    crossover_plot,
    csv,
    document,
    history,
    html,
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
from abreast.system.files import has_mark, protect_foreign_file, write_atomically

_PLAIN = {"csv": csv.render, "junit": junit.render, "vllm-bench": vllm_bench.render}
Subject = Result | History


def render(subjects: Sequence[Subject], format: str, plots: Sequence[str | None] = ()) -> str:
    """`plots` names the images beside a Markdown file."""
    if format in _PLAIN:
        return _PLAIN[format]([each for each in subjects if isinstance(each, Result)])
    if format == "json":
        parts = [each.summary if isinstance(each, Result) else each for each in subjects]
        dumped = [part.model_dump(mode="json") for part in parts]
        return json.dumps(dumped[0] if len(dumped) == 1 else dumped, indent=2) + "\n"
    if format == "html":
        sections = [html.Section(_blocks(each), _plot(each), _verdict(each)) for each in subjects]
        names = (each.suite if isinstance(each, Result) else "history" for each in subjects)
        return html.render(f"abreast: {', '.join(dict.fromkeys(names))}", sections)
    spelled = map(markdown.render, map(_blocks, subjects), plots or [None] * len(subjects))
    return markdown.HEADER + "\n".join(spelled)


def write(subjects: Sequence[Subject], format: str, path: Path) -> list[Path]:
    """Markdown gets each plot beside it. Returns the files written."""
    if path.is_dir() or path.suffix.lower() == ".png":
        raise BadInput(f"Cannot write a report to {path}; give --output a name such as report.md.")
    if has_mark(path, FORMAT):
        raise BadInput(f"{path} is a result, and would be lost; choose another --output.")
    images: list[Path | None] = []
    if format == "markdown" and (path.is_file() or not path.exists()):
        for index, subject in enumerate(subjects, 1):
            beside = path.with_name(path.stem + (f"-{index}.png" if len(subjects) > 1 else ".png"))
            protect_foreign_file(beside, MARK)
            if image := _plot(subject):
                write_atomically(beside, image)
            images.append(beside if image else None)
    names = [image.name if image else None for image in images]
    write_atomically(path, render(subjects, format, names).encode())
    return [path, *filter(None, images)]


def _blocks(subject: Subject) -> list[document.Block]:
    return (
        document.blocks(subject) if isinstance(subject, Result) else list(history.blocks(subject))
    )


def _verdict(subject: Subject) -> str:
    if isinstance(subject, History):
        return "regression" if any(trend.crept for trend in subject.trends) else "pass"
    judged = subject.gate or subject.checks_only or subject.status != "complete"
    return subject.summary.verdict if judged else ""


def _plot(subject: Subject) -> bytes | None:
    if isinstance(subject, History):
        return history.plot(subject)
    plots = {
        "pictures": pictures_plot.render,
        "pairs": pairs_plot.render,
        "loads": load_plot.render,
        "crossover": crossover_plot.render,
        "bars": plot.render,
    }
    return plots[document.plot_kind(subject)](subject)
