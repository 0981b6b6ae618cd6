"""Traces of real traffic, from Azure, BurstGPT and Mooncake: times and token counts, no text."""

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import BadInput
from abreast.system.json_rows import json_rows
from abreast.workload import cells
from abreast.workload.prompts import Filtered, Unusable
from abreast.workload.table_rows import find_header, plain, table_rows


class Layout(NamedTuple):
    prompt: str
    output: str
    unit_us: int | None  # of its timestamps; None where they are dates


LAYOUTS = {
    "azure": Layout("contexttokens", "generatedtokens", None),
    "burstgpt": Layout("requesttokens", "responsetokens", 1_000_000),
    "mooncake": Layout("inputlength", "outputlength", 1000),
}


class Call(NamedTuple):
    at_us: int  # from the file's first row
    prompt_tokens: int
    output_tokens: int
    blocks: tuple[int, ...]  # Mooncake's: equal ids stand for equal text


def layout_of(names: Collection[str]) -> str | None:
    fitting = (k for k, v in LAYOUTS.items() if {"timestamp", v.prompt, v.output} <= set(names))
    return next(fitting, None)


def _lacking(names: Collection[str]) -> str | None:
    """The one column that keeps a header from being a trace's."""
    for layout in LAYOUTS.values() if "prompt" not in names else ():
        if len(missing := {"timestamp", layout.prompt, layout.output} - set(names)) == 1:
            return missing.pop()
    return None


class Trace:
    """One pass over a file. The counts are complete once `calls` is exhausted."""

    def __init__(self, path: Path) -> None:
        self.path, self._header = path, find_header(path, layout_of)
        if not self._header and (part := find_header(path, _lacking)):
            raise BadInput(f"The trace {path} has no column {_lacking(part.names)}; add it.")
        firsts = (layout_of(row) for _, row in itertools.islice(self._rows(), 20))
        named = self._header and layout_of(self._header.names)
        self.format = named or next(filter(None, firsts), None)
        self.rows = self.usable = 0
        self.filtered = Filtered()

    def calls(self) -> Iterator[tuple[int, Call]]:
        layout = LAYOUTS[str(self.format)]
        clock = cells.Clock(layout.unit_us, bool(self._header and self._header.separator == ";"))
        origin = None
        for line, row in self._rows():
            self.rows += 1
            try:
                call = _call(row, layout, clock)
            except Unusable as reason:
                self.filtered.add(str(reason), line)
                continue
            origin = call.at_us if origin is None else origin
            self.usable += 1
            yield line, call._replace(at_us=call.at_us - origin)
        if not self.usable:
            raise BadInput(
                f"{self.path} has no usable rows ({str(self.filtered) or 'it is empty'}); "
                "fetch the trace again."
            )

    def _rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        if self._header:
            yield from table_rows(self.path, self._header)
            return
        for line, row in json_rows(self.path):
            yield line, {plain(k): v for k, v in row.items()} if isinstance(row, dict) else {}


def _call(row: dict[str, Any], layout: Layout, clock: cells.Clock) -> Call:
    if not row:
        raise Unusable("not a JSON object")
    at_us = clock.read(row.get("timestamp"))
    prompt = cells.count(row.get(layout.prompt), "prompt's length")
    output = cells.count(row.get(layout.output), "output's length")
    if not (prompt and output):
        raise Unusable("no tokens, as in a request that failed")
    blocks = row.get("hashids") or []
    blocks = re.findall(r"\d+", blocks) if isinstance(blocks, str) else blocks
    if not isinstance(blocks, list):
        raise Unusable("hash_ids is not a list")
    ids = (block if type(block) is int else cells.count(block, "hash id") for block in blocks)
    return Call(at_us, prompt, output, tuple(ids))
