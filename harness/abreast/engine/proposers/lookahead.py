"""Lookahead (Zhao et al., arXiv:2312.12728): drafts from tries of the prompt and past outputs."""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from abreast.engine.proposers.draft import ROOT, Draft


class Node:
    __slots__ = ("children", "hits")

    def __init__(self) -> None:
        self.children: dict[int, Node] = {}
        self.hits = 0.0


class Trie:
    def __init__(self, depth: int, most_nodes: float = float("inf")) -> None:
        self.root, self.nodes = Node(), 0
        self._depth, self._most_nodes = depth, most_nodes

    def add(self, tokens: Iterable[int], runs: list[Node]) -> None:
        """Starts a run at every token. `runs` holds a text's open ones between calls."""
        for token in tokens:
            parents = [*runs[1 - self._depth :], self.root]
            runs.clear()
            for parent in parents:
                if (node := parent.children.get(token)) is None:
                    node = parent.children[token] = Node()
                    self.nodes += 1
                node.hits += 1
                runs.append(node)
            if self.nodes > self._most_nodes:
                # To well under the bound, so that pruning stays rare.
                while self.nodes > self._most_nodes * 0.75:
                    self.nodes = _prune(self.root)

    def find(self, tokens: Iterable[int]) -> Node:
        node = self.root
        for token in tokens:
            node = node.children.get(token, NOWHERE)
        return node


NOWHERE = Node()


def _prune(root: Node) -> int:
    """Drops what was seen once and halves the rest, so that old text fades. Counts what is left."""
    left, stack = 0, [root]
    while stack:
        node = stack.pop()
        node.hits /= 2
        node.children = {token: child for token, child in node.children.items() if child.hits > 1}
        left += len(node.children)
        stack += node.children.values()
    return left


_QUERY = 2  # tokens
_OUTWEIGHS = 10_000


@dataclass
class LookaheadProposer:
    decoding_length: int
    branch_length: int
    decoding_mode: str
    max_trie_nodes: int
    stop_words: frozenset[int]  # too common to say anything of what follows
    eos_ids: frozenset[int]
    outputs: Trie = field(init=False)  # of all sequences, and kept after them

    def __post_init__(self) -> None:
        self.outputs = Trie(_QUERY + self.branch_length, self.max_trie_nodes)

    def open(self, prompt: Sequence[int]) -> "LookaheadDrafter":
        return LookaheadDrafter(self, prompt)

    def share(self, sequences: int) -> int:
        return max(1, self.decoding_length // sequences)


class LookaheadDrafter:
    def __init__(self, proposer: LookaheadProposer, prompt: Sequence[int]) -> None:
        self._proposer, self._query = proposer, list(prompt[-_QUERY:])
        self._prompt = Trie(_QUERY + proposer.branch_length)
        self._prompt.add(prompt, [])
        self._runs: list[Node] = []
        self._ended = False

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self._query = [*self._query[1 - _QUERY :], token]
            if not self._ended:
                self._proposer.outputs.add([token], self._runs)
                self._ended = token in self._proposer.eos_ids

    def draft(self, most: int, deepest: int) -> Draft:
        proposer = self._proposer
        deepest = min(deepest, proposer.branch_length)
        one = proposer.decoding_mode == "one"
        tree: dict[tuple[int, int], int] = {}  # by parent and token, a node's place
        queries = [self._query]
        if self._query[-1] not in proposer.stop_words:
            queries.append(self._query[-1:])
        for query in queries:
            if len(tree) >= (1 if one else proposer.branch_length):
                break
            prompt, output = self._prompt.find(query), proposer.outputs.find(query)
            if one:
                _grow(tree, output, prompt, most, deepest, branches=1)
            else:
                _grow(tree, output, NOWHERE, most // 2, deepest, most)
                _grow(tree, prompt, output, most, deepest, most)
        draft = Draft([token for _, token in tree], [parent for parent, _ in tree])
        return _side_by_side(draft, most) if proposer.decoding_mode == "par" else draft


def _grow(
    tree: dict[tuple[int, int], int], major: Node, minor: Node, most: int, depth: int, branches: int
) -> None:
    """Adds the most frequent nodes of two tries. Hits in `minor` only break ties."""
    heap: list[tuple[float, int, int, int, int, Node, Node]] = []
    order = itertools.count()

    def offer(parent: int, level: int, major: Node, minor: Node) -> None:
        choices = []
        for token in major.children | minor.children if level < depth else ():
            pair = major.children.get(token, NOWHERE), minor.children.get(token, NOWHERE)
            hits = pair[0].hits * _OUTWEIGHS + pair[1].hits
            choices.append((-hits, level + 1, next(order), parent, token, *pair))
        for choice in heapq.nsmallest(branches, choices):
            heapq.heappush(heap, choice)

    offer(ROOT, 0, major, minor)
    while heap and len(tree) < most:
        _, level, _, parent, token, major, minor = heapq.heappop(heap)
        offer(tree.setdefault((parent, token), len(tree)), level, major, minor)


def _side_by_side(tree: Draft, most: int) -> Draft:
    """Each branch as a chain of its own, the longest first."""
    leaves = sorted(set(range(len(tree.tokens))) - set(tree.parents))
    tokens: list[int] = []
    parents: list[int] = []
    for path in sorted(map(tree.path, leaves), key=len, reverse=True):
        for level, node in enumerate(path[: most - len(tokens)]):
            parents.append(len(tokens) - 1 if level else ROOT)
            tokens.append(tree.tokens[node])
    return Draft(tokens, parents)
