"""The rows of a user's file, be it Parquet, CSV, JSON or plain lines."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, one_line
from abreast.suite.settings import WorkloadSettings
from abreast.system.json_rows import BROKEN, json_rows, looks_like_json
from abreast.system.lines import COMMENT, lines_of
from abreast.workload.headers import Header, plain, possible_headers
from abreast.workload.table_rows import table_rows

AS_IT_IS = WorkloadSettings()
NOT_JSON = "not valid JSON"
_SAMPLE, _LONGEST_VALUE = 1000, 64
_DECIMAL_MARKS = {",": ".", ";": ","}  # by the separator; a tab or a bar goes with either
_OF_A_BODY = ("body", "request", "requestbody", "payload")
_OF_A_REPLY = ("response", "responsebody")
_OF_AN_OUTCOME = re.compile(r"(http)?status|usage|cancel|latency|duration|elapsed|\w+tokens$")

Row = dict[str, Any]
IsKnown = Callable[[Collection[str]], object]  # takes a header's plain names


class Unusable(Exception):
    """A row that gives no request. The message is the reason that users see."""


class Rows:
    """Iterating yields each row with its line. One that cannot be read is an Unusable."""

    def __init__(
        self, path: Path, is_known: IsKnown, settings: WorkloadSettings = AS_IT_IS
    ) -> None:
        """`is_known` tells a CSV file's header from its title. Raises BadInput."""
        self.path, self.settings = path, settings
        self.header: Header | None = None
        self.format = "parquet" if _is_parquet(path) else self._format_of_text(is_known)
        usual_mark = _DECIMAL_MARKS.get(self.header.separator) if self.header else "."
        self.decimal_mark = settings.decimal_mark or usual_mark

    def __iter__(self) -> Iterator[tuple[int, Row | Unusable]]:
        if self.format == "parquet":
            yield from enumerate(_parquet_rows(self.path), 1)
        elif self.header:
            for line, cells in table_rows(self.path, self.header):
                yield line, cells or Unusable("more cells than the header has names")
        elif self.format == "lines":
            for line, text in enumerate(lines_of(self.path), 1):
                if COMMENT.match(text):
                    yield line, Unusable("a comment, which starts with # or //")
                elif text.strip():
                    yield line, {"prompt": text.rstrip("\n")}
        else:
            for line, value in json_rows(self.path):
                row = {"prompt": value} if isinstance(value, str) else value
                problem = NOT_JSON if row is BROKEN else "not a JSON object"
                yield line, row if isinstance(row, dict) else Unusable(problem)

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        """By plain name, the short values of the first rows. Nested bodies count as rows."""
        found = defaultdict[str, list[Any]](list)
        for _, row in itertools.islice(self, _SAMPLE):
            for name, value in unwrapped(row).items() if isinstance(row, dict) else ():
                is_short = not isinstance(value, list | dict) and len(str(value)) <= _LONGEST_VALUE
                found[plain(name)] += [value] if is_short and value not in (None, "") else []
        return dict(found)

    def _format_of_text(self, is_known: IsKnown) -> str:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".json", ".jsonl", ".ndjson") or looks_like_json(self.path):
            return "jsonl"
        is_table = suffix in (".csv", ".tsv")
        headers = sorted(
            possible_headers(self.path, is_table), key=lambda h: -sum(map(bool, h.names))
        )
        known = [header for header in headers if is_known(list(map(plain, header.names)))]
        if is_table and not headers:
            raise BadInput(f"{self.path} is empty or has no header; name its columns in line 1.")
        # A table's unknown header lets a refusal list its columns.
        self.header = next(iter(known or (headers if is_table else ())), None)
        return "csv" if self.header else "lines"


def unwrapped(row: Row) -> Row:
    """Returns a line of a log or of a batch with its body's fields beside its own."""
    outer, body = parted(row)
    return outer | (body or {})


def parted(row: Row) -> tuple[Row, Row | None]:
    """Returns what a row says of a request, and the request's body if that lies under a key.

    The outcome that it has under `response` counts as its own, as does what lies beside a body.
    """
    outer, body = dict[str, Any](), None
    for name, value in row.items():
        inner = _as_object(value) if plain(name) in (*_OF_A_BODY, *_OF_A_REPLY) else None
        if name == "extra_body" and isinstance(value, dict):  # which OpenAI's clients unpack
            outer |= value
        elif inner is None:
            outer[name] = value
        elif plain(name) in _OF_A_REPLY:
            told = {k: v for k, v in unwrapped(inner).items() if _OF_AN_OUTCOME.match(plain(k))}
            outer = (told or {name: value}) | outer
        else:
            around, body = parted(inner)
            outer, body = (outer, around) if body is None else (around | outer, body)
    return outer, body


def _as_object(value: Any) -> Row | None:
    """Gateways often keep a body as the text that it came in."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, dict) else None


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
                yield from map(_filled, batch.to_pylist())
    except (ArrowException, OSError, ValueError) as error:
        raise BadInput(f"{path} is damaged ({one_line(error)}); fetch it again.") from None


def _filled(value: Any) -> Any:
    """Parquet gives each object the keys of all, and None for those that are not its own."""
    if isinstance(value, dict):
        return {name: _filled(each) for name, each in value.items() if each is not None}
    return list(map(_filled, value)) if isinstance(value, list) else value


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
