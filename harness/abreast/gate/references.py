"""How a change reaches code that has not changed: by names that are gone, and through compilers."""

import ast
import builtins
import dis
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType

from abreast.gate.statements import COMPILES, Owner, Statement, statements_of

Place = tuple[str, range]  # a path, and lines in it

_DEPTH = 4  # of helpers that call helpers
_FEW_FILES = 10  # a name that more files mention is followed only into those that compile something
_DECORATED = re.compile(rf"^\s*@.*({COMPILES.pattern})".encode(), re.I | re.M)


def bound_by(statements: Iterable[Statement]) -> set[Hashable]:
    """Returns what other code may rely on these for: imports, definitions and attributes."""
    found: set[Hashable] = set()
    for statement in statements:
        for node in ast.walk(statement.node):
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.alias():
                    found.add((statement.place, ast.dump(node)))
                case ast.Attribute(ctx=ast.Store(), attr=name):
                    found.add(name)
    return found


def undefined(old: bytes, new: bytes) -> list[tuple[int, str]]:
    """Returns each line and name at which the new source uses a global of the old one alone."""
    before, after = (list(_instructions(source)) for source in (old, new))
    if any("IMPORT_STAR" in f"{each.opname} {each.argrepr}" for _, _, each in after):
        return []  # any name may come from there
    gone = _globals(before) - _globals(after) - vars(builtins).keys()
    own = {(code, each.argval) for code, _, each in after if each.opname == "STORE_NAME"}
    loads = (
        (code, line, each.argval)
        for code, line, each in after
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    return sorted(
        {(line, name) for code, line, name in loads if name in gone and (code, name) not in own}
    )


def _globals(instructions: Iterable[tuple[CodeType, int, dis.Instruction]]) -> set[str]:
    return {
        each.argval
        for code, _, each in instructions
        if each.opname == "STORE_GLOBAL"
        or (each.opname, code.co_name) == ("STORE_NAME", "<module>")
    }


def _instructions(source: bytes) -> Iterator[tuple[CodeType, int, dis.Instruction]]:
    """Bytecode leaves out what never runs, such as annotations that are put off."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        codes = [compile(source, "", "exec", dont_inherit=True)]
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
        starts, line = dict(dis.findlinestarts(code)), 0
        for instruction in dis.get_instructions(code):
            line = starts.get(instruction.offset) or line
            yield code, line, instruction


class Package:
    """The sources of one side, which are parsed only as far as a search needs them."""

    def __init__(self, folder: Path) -> None:
        self._texts = {str(path): path.read_bytes() for path in folder.rglob("*.py")}
        self._statements, self.compiled_calls = cache(self._parsed), cache(self._compiled_calls)

    def _compiled_calls(self, path: str, owner: Owner, depth: int = _DEPTH) -> frozenset[Place]:
        """Returns the statements through which a function runs compiled, where no trace sees it.

        They call it if it is compiled, or hand it to a compiler, or call a compiled function that
        it is a helper of. If its callers cannot be told, the place is that of its definition.
        """
        found: set[Place] = set()
        for file, use in self._uses(path, owner):
            if use.owner and use.owner.is_compiled:
                found |= (
                    self.compiled_calls(file, use.owner, depth - 1)
                    if depth
                    else {(file, use.owner.definition)}
                )
            elif owner.is_compiled or _compiles(use, owner.name):
                found.add((file, use.triggers))
            elif use.owner and depth:
                found |= self.compiled_calls(file, use.owner, depth - 1)
        if owner.is_compiled and (owner.is_method or not found):
            found.add((path, owner.definition))
        return frozenset(found)

    def _uses(self, path: str, owner: Owner) -> Iterator[tuple[str, Statement]]:
        """A method's name says too little to be followed beyond its own file."""
        texts = {path: self._texts[path]} if owner.is_method else self._texts
        files = [file for file, text in texts.items() if owner.name.encode() in text]
        if len(files) > _FEW_FILES and not owner.is_compiled:
            files = [file for file in files if file == path or _DECORATED.search(texts[file])]
        for file in files:
            for statement in self._statements(file).get(owner.name, ()):
                if (file, statement.owner) != (path, owner):
                    yield file, statement

    def _parsed(self, path: str) -> dict[str, list[Statement]]:
        """Returns a file's statements by each name that they use."""
        found = defaultdict[str, list[Statement]](list)
        with suppress(SyntaxError, ValueError, RecursionError):
            for statement in statements_of(self._texts[path]):
                for name in _names(ast.walk(statement.node)):
                    found[name].append(statement)
        return found


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in nodes:
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
                found.add(name)
    return found


def _compiles(statement: Statement, name: str) -> bool:
    calls = (node for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    return any(
        COMPILES.search(ast.unparse(call.func)) and name in _names(call.args) for call in calls
    )
