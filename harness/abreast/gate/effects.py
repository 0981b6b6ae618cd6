"""What a run must have entered of a file's old version, for a change of that file to matter to it.

Up to the first changed statement that it meets, a run does what it did before. So one that entered
no changed function, and imported no module whose own code has changed, runs as it did.
"""

import ast
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from abreast.gate.statements import Statement
from abreast.worker.tracing import IMPORTED

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


class _Function(NamedTuple):
    whole: range  # from its first decorator on, where Python has it begin
    body: range


@dataclass
class Effect:
    """The effect of the changes in one file."""

    functions: set[str] = field(default_factory=set)  # by their names, with their classes'
    on_import: bool = False  # every run that imports the file may differ
    may_fail_to_import: bool = False  # which any one such run would show

    def add_place(self, source: bytes, lines: range) -> None:
        """Takes note that these lines of either version run something that has changed."""
        found = functions_of(source).items()
        names = {name for name, each in found if any(lines.start in f.body for f in each)}
        self.functions |= names
        self.on_import |= not names

    def enters(self, source: bytes, entered: Collection[int]) -> bool:
        """Returns whether a run entered a changed function, given the version that it ran."""
        known = functions_of(source) if self.functions else {}
        spans = (each.whole for name in self.functions for each in known.get(name, ()))
        return any(line in span for span in spans for line in entered)

    def meets(self, source: bytes, entered: Collection[int]) -> bool:
        """Returns whether such a run may differ now."""
        return (self.on_import and IMPORTED in entered) or self.enters(source, entered)


def effect_of(sources: Sequence[bytes], changed: Iterable[tuple[int, Statement]]) -> Effect:
    """Returns that of statements of the old source (0) and the new (1). Raises SyntaxError."""
    effect, (old, new) = Effect(), map(functions_of, sources)
    for side, statement in changed:
        effect.may_fail_to_import |= statement.is_inert or isinstance(statement.node, _FUNCTIONS)
        if not statement.is_inert:
            effect.add_place(sources[side], statement.triggers)
    # A new method may override another or be looked for, and what is gone may have been imported.
    added = new.keys() - old.keys()
    may_be_found = any("." in n or n.startswith("__") or n.encode() in sources[0] for n in added)
    effect.on_import |= may_be_found or bool(old.keys() - new.keys())
    return effect


@lru_cache(maxsize=256)
def functions_of(source: bytes) -> dict[str, list[_Function]]:
    """Returns those that lie in no other, by name. Raises SyntaxError, as importing it would."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compile(tree := ast.parse(source), "", "exec", dont_inherit=True)
    found = defaultdict(list)
    for name, function in _outermost(tree, ""):
        found[name].append(function)
    return dict(found)


def _outermost(parent: ast.AST, prefix: str) -> Iterator[tuple[str, _Function]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _FUNCTIONS):
            first, end = min(n.lineno for n in (node, *node.decorator_list)), node.end_lineno or 0
            spans = (range(start, end + 1) for start in (first, node.body[0].lineno))
            yield prefix + node.name, _Function(*spans)
        elif isinstance(node, ast.ClassDef):
            yield from _outermost(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _outermost(node, prefix)
