"""The description of a dataset, for people."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from abreast.report.blocks import Bullets, Heading, Paragraph, ReportBlock, Table
from abreast.system.text import counted, pairs

_SAMPLED = {
    "prompt": "Prompt",
    "settings": "Own settings",
    "at_s": "At (s)",
    "prompt_tokens": "Prompt tokens",
    "output_tokens": "Output tokens",
}


def blocks(facts: Mapping[str, Any]) -> Iterator[ReportBlock]:
    """Yields all that `describe` found."""
    span = "" if facts["duration_s"] is None else f", over {facts['duration_s']:,.6g} s"
    among = f" in {counted(facts['sessions'], 'session')}" if facts["sessions"] else ""
    counts = f"{facts['requests']:,} requests{among}, {facts['skipped']:,} skipped"
    yield Paragraph(lead=f"{facts['format']}: {counts}{span}")
    yield Bullets([f"{reason}: {count:,}" for reason, count in facts["reasons"].items()])
    yield from map(Paragraph, facts["notes"])
    rows = [
        [name.replace("_", " "), *(f"{value:,}" for value in points.values())]
        for name, points in facts["lengths"].items()
    ]
    names: Iterable[str] = next(iter(facts["lengths"].values()), ())
    yield Table(["Length", *(name if name[0] == "p" else name.title() for name in names)], rows, 1)
    yield Heading("The first rows")
    keys = [key for key in _SAMPLED if any(key in row for row in facts["sample"])]
    rows = [[_cell(row.get(key, "")) for key in keys] for row in facts["sample"]]
    yield Table([_SAMPLED[key] for key in keys], rows, len({"prompt", "settings"} & {*keys}))
    yield Paragraph(f"Settings that rows bring: {_listed(facts['settings'])}.")
    if facts["for_servers"]:
        yield Paragraph(f"Sent only to a server: {_listed(facts['for_servers'])}.")
    yield Paragraph(f"Fields left unused: {_listed(facts['unused'])}.")
    yield Paragraph(f"digest {facts['digest']}")


def _cell(value: object) -> str:
    return pairs(value)[:100] if isinstance(value, dict) else str(value)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({counted(rows, 'row')})" for name, rows in counts.items()) or "none"
