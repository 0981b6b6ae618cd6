"""Prompt lookup, by vLLM's rule: what followed the longest suffix where it first occurred."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from abreast.engine.proposers.draft import Draft


def lookup(tokens: list[int], shortest: int, longest: int, most: int) -> list[int]:
    """Returns the draft by plain search, which is the specification of the index."""
    for size in range(min(longest, len(tokens) - 1), shortest - 1, -1):
        for end in range(size, len(tokens)):
            if tokens[end - size : end] == tokens[-size:]:
                return tokens[end : end + most]
    return []


@dataclass(frozen=True)
class NgramProposer:
    shortest: int
    longest: int
    most: int

    def open(self, prompt: Sequence[int]) -> "NgramIndex":
        index = NgramIndex(self.shortest, self.longest)
        index.extend(prompt)
        return index

    def share(self, sequences: int) -> int:
        return self.most


class NgramIndex:
    """`lookup` in constant time for each token, amortised: a suffix automaton, built as it goes.

    A state stands for the substrings that end at the same places. It has the length of the longest,
    the place where they first end, and a link to the state of the next shorter suffix.
    """

    __slots__ = ("_capped", "_ends", "_last", "_lengths", "_links", "_moves", "_sizes", "_tokens")

    def __init__(self, shortest: int, longest: int) -> None:
        self._sizes = shortest, longest
        self._tokens: list[int] = []
        self._moves: list[dict[int, int]] = [{}]
        self._links, self._lengths, self._ends = [-1], [0], [0]
        self._last = 0  # the state of the whole sequence
        self._capped = 0  # that of its last `longest` tokens

    def extend(self, tokens: Iterable[int]) -> None:
        moves, links, lengths, ends = self._moves, self._links, self._lengths, self._ends
        last, capped, longest = self._last, self._capped, self._sizes[1]
        for token in tokens:
            self._tokens.append(token)
            state, last, count = last, len(moves), lengths[last] + 1
            moves.append({})
            links.append(0)
            lengths.append(count)
            ends.append(count)
            while state >= 0 and (seen := moves[state].setdefault(token, last)) == last:
                state = links[state]
            if state >= 0 and lengths[seen] == lengths[state] + 1:
                links[last] = seen
            elif state >= 0:  # only the shorter substrings of `seen` end here too: split it
                split = len(moves)
                moves.append(moves[seen].copy())
                links.append(links[seen])
                lengths.append(lengths[state] + 1)
                ends.append(ends[seen])
                links[seen] = links[last] = split
                while state >= 0 and moves[state].get(token) == seen:
                    moves[state][token] = split
                    state = links[state]
            capped = moves[capped][token]
            while lengths[links[capped]] >= longest:
                capped = links[capped]
        self._last, self._capped = last, capped

    def lookup(self, most: int) -> list[int]:
        # The whole sequence's state holds the suffixes that have occurred only once.
        state = self._links[self._last] if self._capped == self._last else self._capped
        if state < 0 or self._lengths[state] < self._sizes[0]:
            return []
        end = self._ends[state]
        return self._tokens[end : end + most]

    def draft(self, most: int, deepest: int) -> Draft:
        return Draft.chain(self.lookup(min(most, deepest)))
