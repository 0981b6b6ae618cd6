"""Traces of real traffic, which have times and token counts but no text."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput
from abreast.workload.columns import Counts, Times, read_count
from abreast.workload.fields import Fields, Unused
from abreast.workload.prompts import PROMPT_FIELDS
from abreast.workload.rows import Filtered, Row, Rows, Unusable
from abreast.workload.table_rows import find_header, plain


class Layout(NamedTuple):
    """A trace's columns, by their plain names."""

    prompt: str
    output: str
    unit: str | None = None  # of its timestamps; None where they are dates
    block: int = 512  # the tokens that one hash id stands for
    mark: str = "timestamp"  # the column that tells it from a later layout

    @property
    def columns(self) -> set[str]:
        return {"timestamp", self.prompt, self.output, self.mark}


LAYOUTS = {
    "azure": Layout("contexttokens", "generatedtokens"),
    "burstgpt": Layout("requesttokens", "responsetokens", "s"),
    "bailian": Layout("inputlength", "outputlength", "s", block=16, mark="parentchatid"),
    "mooncake": Layout("inputlength", "outputlength", "ms"),
}


class Call(NamedTuple):
    """One row of a trace."""

    at_us: int  # from the file's first row
    prompt_tokens: int
    output_tokens: int
    blocks: tuple[int, ...]  # equal ids stand for equal text


class Trace:
    """One pass over a file. The counts are complete once `calls` is exhausted."""

    def __init__(self, rows: Rows, format: str, time_unit: str | None = None) -> None:
        self.path, self.format, self.layout = rows.path, format, LAYOUTS[format]
        self._rows, self._times = rows, Times(rows, "timestamp", self.layout.unit, time_unit)
        self._prompts = Counts(rows, self.layout.prompt, "prompt's length")
        self._outputs = Counts(rows, self.layout.output, "output's length")
        self.notes = [c.note for c in (self._times, self._prompts, self._outputs) if c.note]
        self.rows = self.usable = 0
        self.filtered, self.unused = Filtered(), Unused()

    def calls(self) -> Iterator[tuple[int, Call]]:
        """Yields each usable row with its line. Raises BadInput if there is none."""
        origin = None
        for line, row in self._rows:
            self.rows += 1
            try:
                call = self._call(row)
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

    def _call(self, row: Row | Unusable) -> Call:
        if isinstance(row, Unusable):
            raise row
        fields = Fields(row)
        at_us = self._times.read(fields.take("timestamp"))
        prompt = self._prompts.read(fields.take(self.layout.prompt))
        output = self._outputs.read(fields.take(self.layout.output))
        if not (prompt and output):
            raise Unusable("no tokens, as in a request that failed")
        blocks = fields.take("hashids") or []
        blocks = re.findall(r"\d+", blocks) if isinstance(blocks, str) else blocks
        if not isinstance(blocks, list):
            raise Unusable("hash_ids is not a list")
        ids = (block if type(block) is int else read_count(block, "hash id") for block in blocks)
        self.unused.add(fields)
        return Call(at_us, prompt, output, tuple(ids))


def as_trace(path: Path, time_unit: str | None = None) -> Trace | None:
    """Returns the file as a trace, if it has a trace's columns."""
    rows = Rows(path, _layout_of)
    names = list(map(plain, rows.header.names)) if rows.header else rows.columns
    if format := _layout_of(names):
        return Trace(rows, format, time_unit)
    if rows.format != "parquet" and (part := find_header(path, _lacking)):
        missing = _lacking(list(map(plain, part.names)))
        raise BadInput(f"The trace {path} has no column {missing}; add it.")
    return None


def _layout_of(names: Collection[str]) -> str | None:
    return next((name for name, layout in LAYOUTS.items() if layout.columns <= set(names)), None)


def _lacking(names: Collection[str]) -> str | None:
    """The one column that keeps a header from being a trace's."""
    for layout in LAYOUTS.values() if PROMPT_FIELDS.isdisjoint(names) else ():
        if len(missing := layout.columns - set(names)) == 1:
            return missing.pop()
    return None
