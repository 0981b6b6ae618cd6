"""A row's fields, and a count of those that nothing has read."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from abreast.workload.headers import plain
from abreast.workload.rows import Unusable

_MOST_NAMES = 200
# They name a request, or where it went, and ask nothing of an engine.
_LABELS = {"id", "customid", "questionid", "category", "method", "url"}


class Fields:
    """Names are matched without their case, spaces and punctuation."""

    def __init__(self, row: Any, otherwise: str = "not a JSON object") -> None:
        """Raises Unusable with the reason `otherwise`, unless the row has fields."""
        if not isinstance(row, dict):
            raise Unusable(otherwise)
        self._left = {plain(k): (k, value) for k, value in row.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def peek(self, name: str) -> Any:
        """Returns a field's value, or None, and leaves it unread."""
        return self._left.get(name, (name, None))[1]

    def take(self, *names: str) -> Any:
        """Returns the value of the first of these that the row has, or None."""
        return next((self._left.pop(name)[1] for name in names if name in self._left), None)

    @property
    def unread(self) -> list[str]:
        """The filled ones, as the file spells them."""
        return [name for name, value in self._left.values() if value != ""]


class Unused:
    """By field, the number of rows in which it was left unused."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def add(self, names: Iterable[str]) -> None:
        """Counts what is left of a row."""
        has_room = len(self.counts) < _MOST_NAMES
        self.counts.update(name for name in names if has_room or name in self.counts)

    def warnings(self, dataset: str) -> list[str]:
        """Returns one that names them, unless they are all labels."""
        names = ", ".join(name or "(no name)" for name in self.counts if plain(name) not in _LABELS)
        return [f"These fields of {dataset} were left unused: {names}."] if names else []
