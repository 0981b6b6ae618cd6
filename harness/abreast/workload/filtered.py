"""The rows of a file that give no request."""

from collections import Counter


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
