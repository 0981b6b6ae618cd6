"""What every proposer gives: a drafter for each sequence, and from it a tree of guesses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

ROOT = -1  # the sequence's last token


class Draft(NamedTuple):
    tokens: Sequence[int] = ()
    parents: Sequence[int] = ()  # each comes before its children

    @classmethod
    def chain(cls, tokens: Sequence[int]) -> "Draft":
        return cls(tokens, range(ROOT, len(tokens) - 1))

    def path(self, node: int) -> list[int]:
        """Returns the nodes from the top down to `node`, without the root."""
        return [] if node == ROOT else [*self.path(self.parents[node]), node]


class Drafter(Protocol):
    def extend(self, tokens: Iterable[int]) -> None:
        """Takes in tokens that the sequence has generated."""

    def draft(self, most: int, deepest: int) -> Draft:
        """Returns a guess at the next tokens, within these bounds."""


class Proposer(Protocol):
    def open(self, prompt: Sequence[int]) -> Drafter:
        """Returns the drafter of a new sequence."""

    def share(self, sequences: int) -> int:
        """Returns the most tokens in each draft of a batch."""
