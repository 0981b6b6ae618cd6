"""How often each short run of tokens has been seen."""

from collections.abc import Iterable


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
        """Every token starts a run. `runs` holds the ends of a text's open ones, between calls."""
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
