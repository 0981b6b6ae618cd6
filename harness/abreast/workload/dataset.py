"""Dataset files: their prompts, and a count of the rows left out."""

import hashlib
import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, suggest
from abreast.system.json_rows import BROKEN, json_rows
from abreast.system.paths import shipped_datasets, user_path
from abreast.workload.prompts import Filtered, Prompt, Unusable, category_of, parse_row
from abreast.workload.table_rows import find_header, table_rows
from abreast.workload.traces import Trace

MAX_CATEGORIES = 100


class Dataset:
    """One pass over a file. The counts are complete once `prompts` is exhausted."""

    def __init__(self, path: Path, category: str | None = None) -> None:
        self.path, self._category = path, category
        self.categories: dict[str, None] = {}  # in the order met
        self.rows = 0
        self.usable = 0
        self.filtered = Filtered()
        self.format = "jsonl"

    def prompts(self) -> Iterator[tuple[int, Prompt]]:
        """Yields each usable row with its line. Raises BadInput if there is none."""
        for line, row in self._rows():
            if (category := category_of(row)) and len(self.categories) <= MAX_CATEGORIES:
                self.categories[category] = None
            if self._category not in (None, category):
                continue
            self.rows += 1
            try:
                if row is BROKEN:
                    raise Unusable("not valid JSON")
                layout, prompt = parse_row(row)
            except Unusable as reason:
                self.filtered.add(str(reason), line)
                continue
            self.usable += 1
            if layout == "conversations":
                self.format = "sharegpt"
            yield line, prompt
        if self._category and not self.rows:
            choices = (
                suggest(self._category, self.categories) if self.categories else "it has none."
            )
            raise BadInput(f"{self.path} has no category {self._category!r}; {choices}")
        if not self.usable:
            raise BadInput(
                f"{self.path} has no usable rows ({str(self.filtered) or 'it is empty'}); give "
                'a ShareGPT file, a trace, or JSON Lines such as {"prompt": "Hello"}.'
            )

    def _rows(self) -> Iterator[tuple[int, Any]]:
        if not (header := find_header(self.path, lambda names: "prompt" in names)):
            return json_rows(self.path)
        self.format = "csv"
        names = [name.replace("outputtokens", "output_tokens") for name in header.names]
        return table_rows(self.path, header._replace(names=names))


def find_dataset(name_or_path: str, relative_to: Path) -> Path:
    """Returns the file of a shipped name or a path. Raises BadInput."""
    shipped = shipped_datasets()
    path = shipped.get(name_or_path) or relative_to / user_path(name_or_path)
    if path.exists():
        return path
    if path.suffix or "/" in name_or_path:
        raise BadInput(f"The dataset {path} does not exist; check the path.")
    raise BadInput(
        f"The dataset {name_or_path!r} is neither a file nor shipped; "
        f"{suggest(name_or_path, [*shipped, 'random'])}"
    )


def categories(path: Path) -> list[str]:
    """Returns a file's categories, in the order met."""
    dataset = Dataset(path)
    deque(dataset.prompts(), maxlen=0)
    if not 0 < len(dataset.categories) <= MAX_CATEGORIES:
        raise BadInput(
            f"{path} needs a `category` in its rows, with at most {MAX_CATEGORIES} values; "
            "add that, or leave out workload.category."
        )
    return list(dataset.categories)


def describe(path: Path) -> dict[str, Any]:
    """Returns a file's format and counts, and a digest of its parsed requests alone."""
    trace, digest = Trace(path), hashlib.sha256()
    dataset = trace if trace.format else Dataset(path)
    for _, request in dataset.calls() if isinstance(dataset, Trace) else dataset.prompts():
        digest.update(json.dumps(request).encode())
    return {
        "format": dataset.format,
        "requests": dataset.usable,
        "skipped": dataset.filtered.counts.total(),
        "digest": digest.hexdigest(),
        "reasons": dict(dataset.filtered.counts),
    }
