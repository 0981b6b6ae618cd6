"""Traces of real traffic, which have times and token counts but no text."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput
from abreast.suite.settings import WorkloadSettings
from abreast.workload.columns import Counts, Times, read_count
from abreast.workload.conversations import Mark
from abreast.workload.fields import Fields, Unused
from abreast.workload.headers import plain
from abreast.workload.logs import has_sessions, read_mark
from abreast.workload.prompts import PROMPT_FIELDS
from abreast.workload.requests import without
from abreast.workload.rows import AS_IT_IS, Filtered, Row, Rows, Unusable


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
    mark: Mark | None = None


class Trace:
    """One pass over a file. The counts are complete once `calls` is exhausted."""

    def __init__(self, rows: Rows, format: str) -> None:
        self.path, self.format, self.layout = rows.path, format, LAYOUTS[format]
        self._rows, self._times = rows, Times(rows, "timestamp", self.layout.unit)
        self._prompts = Counts(rows, self.layout.prompt, "prompt's length")
        self._outputs = Counts(rows, self.layout.output, "output's length")
        self.notes = [c.note for c in (self._times, self._prompts, self._outputs) if c.note]
        self.rows = self.usable = 0
        self.filtered, self.unused = Filtered(), Unused()
        self.has_sessions = format == "bailian" or has_sessions(rows)
        self._sessions: dict[str, str] = {}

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
        fields = Fields(without(row, self._rows.settings.drop))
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
        mark = self._mark(fields)
        self.unused.add(fields.unread)
        return Call(at_us, prompt, output, tuple(ids), mark)

    def _mark(self, fields: Fields) -> Mark | None:
        """In Bailian's traces each turn has an id of its own, and names the turn before it."""
        before, mark = str(fields.take("parentchatid")), read_mark(fields)
        if mark and self.format == "bailian":
            self._sessions[mark.session] = session = self._sessions.get(before, mark.session)
            return mark._replace(session=session)
        return mark


def as_trace(path: Path, settings: WorkloadSettings = AS_IT_IS) -> Trace | None:
    """Returns the file as a trace, if it has a trace's columns. Raises BadInput if it lacks one."""
    rows = Rows(path, _layout_of, settings)
    names = list(map(plain, rows.header.names)) if rows.header else rows.columns
    if not (format := _layout_of(names)):
        return None
    for missing in LAYOUTS[format].columns - set(names):
        raise BadInput(f"The trace {path} has no column {missing}; add it.")
    return Trace(rows, format)


def _layout_of(names: Collection[str]) -> str | None:
    """Returns the layout with the fewest columns missing: none, or one if there is no prompt."""
    missing = {name: len(layout.columns - set(names)) for name, layout in LAYOUTS.items()}
    nearest = min(missing, key=missing.__getitem__)
    return nearest if missing[nearest] <= (1 if PROMPT_FIELDS.isdisjoint(names) else 0) else None
