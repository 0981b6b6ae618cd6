"""The beginnings that prompts share: made from a trace's block hashes, or found in their tokens."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.results.records import first_difference
from abreast.results.workload import Request
from abreast.worker.spans import Spans

_ROOT = -1


class Tree:
    """A radix tree of sequences. A strand is a path from a fork, which later ones may lengthen."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        """`numbers` names its strands."""
        self._numbers = numbers or itertools.count()
        self._strands: dict[int, list[int]] = {}  # what each holds, from its fork on
        self._forks: dict[tuple[int, int, int], int] = {}  # by strand, place and next item

    def add(self, items: Sequence[int]) -> tuple[list[tuple[int, int]], int]:
        """Returns where a sequence leaves each of its strands, and how much of it was known."""
        path, strand, place, is_at_the_end = list[tuple[int, int]](), _ROOT, 0, False
        while place < len(items):
            rest, key = list(items[place:]), (strand, place, items[place])
            if key not in self._forks:
                if is_at_the_end:
                    self._strands[path.pop()[1]] += rest
                else:
                    strand = self._forks[key] = next(self._numbers)
                    self._strands[strand] = rest
                return [*path, (len(items), strand)], place
            held = self._strands[strand := self._forks[key]]
            size = min(len(held), len(rest))
            parting = first_difference(held[:size], rest[:size])
            place += size if parting is None else parting
            is_at_the_end = parting is None
            path.append((place, strand))
        return path, place


class TracePrompts:
    """It makes prompts that share their beginnings as far as their blocks' hashes do."""

    def __init__(self, checkpoint: Checkpoint, seed: int) -> None:
        self._ids, self._seed = _longest_run(Tokenizer(checkpoint).ordinary_ids()), seed
        self._numbers = itertools.count()
        self._tree = self._common = Tree(self._numbers)

    def begin_scope(self, is_local: bool) -> None:
        """With `is_local`, the hashes that follow mean nothing to any others."""
        self._tree = Tree(self._numbers) if is_local else self._common

    def prompt(self, length: int, blocks: Sequence[int], block_tokens: float) -> Spans:
        """Returns one of this length. What lies past its blocks is its own."""
        parts = [(0, _ROOT)]
        for end, strand in self._tree.add(blocks)[0]:
            if (tokens := min(length, int(end * block_tokens))) > parts[-1][0]:
                parts.append((tokens, strand))
        if parts[-1][0] < length:
            parts.append((length, next(self._numbers)))
        return Spans(tuple(parts[1:]), self._ids, self._seed)

    def others_like(self, prompts: Sequence[Spans]) -> list[Spans]:
        """Returns prompts that share as much among themselves, and nothing with any before."""
        fresh = defaultdict[int, int](lambda: next(self._numbers))
        parts = (tuple((end, fresh[strand]) for end, strand in each.parts) for each in prompts)
        return [Spans(each, self._ids, self._seed) for each in parts]


def note_reuse(requests: Sequence[Request]) -> None:
    """Sets what each could take from a cache that never evicts. A last token is always computed."""
    trees, reached = defaultdict[object, Tree](Tree), dict[int, int]()
    for request in requests:
        if isinstance(prompt := request.prompt, Spans):
            known = start = 0
            for end, strand in prompt.parts:
                if known == start:
                    known = max(start, min(end, reached.get(strand, 0)))
                reached[strand], start = max(end, reached.get(strand, 0)), end
        else:
            known = trees[request.lora].add(prompt)[1]
        request.reusable = max(0, min(known, len(prompt) - 1))


def _longest_run(ids: Sequence[int]) -> tuple[int, int]:
    runs = itertools.groupby(enumerate(ids), lambda pair: pair[1] - pair[0])
    longest = max(([token for _, token in run] for _, run in runs), key=len)
    return longest[0], longest[-1] + 1
