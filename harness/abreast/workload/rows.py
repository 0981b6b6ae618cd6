"""The rows of a user's file, be it Parquet, CSV, JSON or plain lines."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, one_line
from abreast.system.json_rows import BROKEN, json_rows
from abreast.workload.table_rows import (
    Header,
    IsKnown,
    begins_with_json,
    find_header,
    lines_of,
    plain,
    table_rows,
)

_SAMPLE, _LONGEST_VALUE = 1000, 64
_DECIMAL_MARKS = {",": ".", ";": ","}  # by the separator; a tab or a bar goes with either

Row = dict[str, Any]


class Unusable(Exception):
    """A row that gives no request. The message is the reason that users see."""


class Rows:
    """Iterating yields each row with its line. One that cannot be read is an Unusable."""

    def __init__(self, path: Path, is_known: IsKnown) -> None:
        """`is_known` tells a CSV file's header from its title."""
        self.path = path
        self.header: Header | None = None
        self.format = "parquet" if _is_parquet(path) else self._format_of_text(is_known)
        self.decimal_mark = _DECIMAL_MARKS.get(self.header.separator) if self.header else "."

    def __iter__(self) -> Iterator[tuple[int, Row | Unusable]]:
        if self.format == "parquet":
            yield from enumerate(_parquet_rows(self.path), 1)
        elif self.format == "lines":
            lines = enumerate(lines_of(self.path), 1)
            yield from ((n, {"prompt": text.rstrip("\n")}) for n, text in lines if text.strip())
        elif self.header:
            for line, cells in table_rows(self.path, self.header):
                yield line, cells or Unusable("more cells than the header has names")
        else:
            for line, row in json_rows(self.path):
                problem = "not valid JSON" if row is BROKEN else "not a JSON object"
                yield line, row if isinstance(row, dict) else Unusable(problem)

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        """By plain name, the short values of the first rows. A batch's bodies count as rows."""
        found = defaultdict[str, list[Any]](list)
        for _, row in itertools.islice(self, _SAMPLE):
            for name, value in unwrapped(row).items() if isinstance(row, dict) else ():
                is_short = not isinstance(value, list | dict) and len(str(value)) <= _LONGEST_VALUE
                found[plain(name)] += [value] if is_short and value not in (None, "") else []
        return dict(found)

    def _format_of_text(self, is_known: IsKnown) -> str:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        self.header = header = find_header(self.path, is_known)
        if header and suffix == ".txt" and header.line > 1 and not header.names[1:]:
            self.header = header if plain(header.names[0]) == "prompt" else None  # a line of prose
        if not self.header and suffix in (".csv", ".tsv"):  # so that a refusal can list its columns
            self.header = find_header(self.path, any)
        if self.header:
            return "csv"
        if suffix in (".json", ".jsonl", ".ndjson") or begins_with_json(self.path):
            return "jsonl"
        first = next(filter(str.strip, lines_of(self.path)), "").lstrip()
        return "jsonl" if suffix != ".txt" and first.startswith(("[", "{")) else "lines"


def unwrapped(row: Row) -> Row:
    """Returns a line of an OpenAI batch with its body's fields beside its own."""
    if isinstance(body := row.get("body"), dict):
        return {name: value for name, value in row.items() if name != "body"} | body
    return row


def _is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:  # reading it as text names the cause
        return False


def _parquet_rows(path: Path) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(256):
                yield from batch.to_pylist()
    except (ArrowException, OSError, ValueError) as error:
        raise BadInput(f"{path} is damaged ({one_line(error)}); fetch it again.") from None


class Filtered:
    """Rows left out, by reason, each with the first line where it applied."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first_line: dict[str, int] = {}

    def add(self, reason: str, line: int) -> None:
        self.counts[reason] += 1
        self._first_line[reason] = min(line, self._first_line.get(reason, line))

    def __str__(self) -> str:
        return "; ".join(
            f"{reason}: {count:,}, first on line {self._first_line[reason]}"
            for reason, count in self.counts.most_common()
        )
