"""The functions that a change has touched, and which of them a frame of a stack lies in."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from abreast.gate.change import Change, Changed, source_of
from abreast.gate.effects import functions_of
from abreast.measure.stacks import Frame, Stack

_MODULE = "<module>"


class Function(NamedTuple):
    """A function or a method, with any that are nested in it."""

    file: str  # from the package's name on
    name: str


class ChangedFunctions:
    """It reads a changed file only once a frame or a statement lies there."""

    def __init__(self, change: Change) -> None:
        self._roots = [f"{package.parent}/" for package in change.packages]
        self._by_file = defaultdict[str, list[Changed]](list)
        for each in change.statements:
            self._by_file[each.file].append(each)
        self._spans, self._changed_in = cache(self._read), cache(self._changed)

    def file_of(self, side: int, frame: Frame) -> str:
        """Returns a name that is the same on both sides."""
        if frame.file.startswith(self._roots[side]):
            return frame.file.removeprefix(self._roots[side])
        return "/".join(Path(frame.file).parts[-2:])

    def of(self, statements: Iterable[Changed]) -> set[Function]:
        """Returns those in which these lie. An import alone makes none."""
        own = (each for each in statements if not _is_import(each))
        return {self._at(each.side, each.file, each.statement.function.start) for each in own}

    def holding(self, side: int, frame: Frame) -> Function | None:
        """Returns the changed function that a frame lies in, if any."""
        if (file := self.file_of(side, frame)) not in self._by_file:
            return None
        function = self._at(side, file, frame.line)
        return function if function in self._changed_in(file) else None

    def owner(self, side: int, stack: Stack) -> tuple[Function, int] | None:
        """Returns the changed function that a sample counts for, and its line there.

        That is the innermost that both sides have. One that is new or gone counts for the changed
        function that calls it.
        """
        held = [(f, frame.line) for frame in stack if (f := self.holding(side, frame))]
        lasting = [each for each in held if each[0].name in self._spans(1 - side, each[0].file)]
        return next(iter(lasting[-1:] or held), None)

    def lines(self, function: Function) -> list[int]:
        """Returns its changed lines in the candidate, or its first if it has only lost some."""
        added = (each for each in self._by_file[function.file] if each.side)
        own = (each for each in added if function in self.of([each]))
        spans = (self._spans(side, function.file).get(function.name) for side in (1, 0))
        first = next(filter(None, spans), [range(1, 2)])[0].start
        return sorted({line for each in own for line in each.statement.lines}) or [first]

    def _changed(self, file: str) -> set[Function]:
        return self.of(self._by_file[file])

    def _at(self, side: int, file: str, line: int) -> Function:
        spans = self._spans(side, file).items()
        names = (name for name, each in spans if any(line in span for span in each))
        return Function(file, next(names, _MODULE))

    def _read(self, side: int, file: str) -> dict[str, list[range]]:
        found = functions_of(source_of(Path(self._roots[side], file)))
        return {name: [function.whole for function in each] for name, each in found.items()}


def _is_import(changed: Changed) -> bool:
    statement = changed.statement
    return not statement.owner and isinstance(statement.node, ast.Import | ast.ImportFrom)
