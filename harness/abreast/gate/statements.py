"""The statements in which two versions of a Python file differ, and the lines that run them.

Comments, docstrings and layout are no difference. A statement that moves to another function or
another depth is one.
"""

import ast
import copy
import difflib
import itertools
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from patiencediff import PatienceSequenceMatcher

_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# As a decorator: numba's, Triton's and torch's. Python never runs the lines of such a function.
COMPILES = re.compile(r"jit|compile|script|vectorize|kernel", re.I)
_ONLY_BINDS = {"staticmethod", "classmethod", "property", "cached_property"}


class Owner(NamedTuple):
    """The function that a statement lies in, or the outermost one if they are nested."""

    name: str
    is_method: bool
    definition: range  # the lines that run as it is defined
    is_compiled: bool


@dataclass(frozen=True)
class Statement:
    """A simple statement, or the header of a compound one."""

    form: str  # equal for two that are the same code in the same place
    lines: Sequence[int]  # to report; once it has been found changed, those whose text is new
    triggers: range  # it has run if any of these has
    function: range  # the body of the function around it, or else its triggers
    node: ast.AST  # without its blocks
    place: str  # the blocks around it
    owner: Owner | None = None
    is_inert: bool = False  # an import from the standard library, which alone changes nothing


def changed_statements(old: bytes, new: bytes) -> tuple[list[Statement], list[Statement]]:
    """Returns those that only the old source has, and only the new. Raises SyntaxError.

    An old statement that something has replaced keeps no `lines`, so that a change counts once.
    """
    ours, theirs = map(statements_of, (old, new))
    removed, added = list[Statement](), list[Statement]()
    before, after = ([statement.form for statement in side] for side in (ours, theirs))
    for gone_at, come_at in _differences(before, after):
        removed += (replace(ours[n], lines=()) if come_at else ours[n] for n in gone_at)
        added += (theirs[n] for n in come_at)
    gone, come = _changed_lines(old, new) if removed or added else (set(), set())
    narrowed = [_within(each, gone) for each in removed], [_within(each, come) for each in added]
    # Of two statements that swap places, each comparison may take the other to have moved.
    return (
        narrowed
        if any(s.lines and not s.is_inert for s in itertools.chain(*narrowed))
        else (removed, added)
    )


def statements_of(source: bytes) -> list[Statement]:
    """Returns all those of a file, in order. Raises SyntaxError."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as of an invalid escape, which is not our business
        return list(_of_block(ast.parse(source).body, "", None, None))


def _within(statement: Statement, lines: set[int]) -> Statement:
    return replace(statement, lines=tuple(line for line in statement.lines if line in lines))


def _changed_lines(old: bytes, new: bytes) -> tuple[set[int], set[int]]:
    ours, theirs = old.splitlines(), new.splitlines()
    pairs = list(_differences(ours, theirs))
    gone, come = ({place + 1 for pair in pairs for place in pair[side]} for side in (0, 1))
    return gone & _code_lines(ours), come & _code_lines(theirs)


def _differences(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[range, range]]:
    """Yields the places in each that the other has something else for, or nothing.

    Patience anchors on unique items, in linear time. difflib's search is quadratic, but it finds
    the repeated items that are left in each gap.
    """
    for how, a, b, c, d in PatienceSequenceMatcher(None, old, new).get_opcodes():
        gap = difflib.SequenceMatcher(None, old[a:b], new[c:d]) if how != "equal" else None
        for within, e, f, g, h in gap.get_opcodes() if gap else ():
            if within != "equal":
                yield range(a + e, a + f), range(c + g, c + h)


def _code_lines(lines: Sequence[bytes]) -> set[int]:
    return {n for n, line in enumerate(lines, 1) if line.strip()[:1] not in (b"", b"#")}


def _of_block(
    nodes: Sequence[Any], place: str, function: range | None, owner: Owner | None
) -> Iterator[Statement]:
    for node in nodes:
        if isinstance(node, ast.Pass) or _is_docstring(node):
            continue
        decorators = getattr(node, "decorator_list", ())
        for each in decorators:
            lines, form = _span(each), f"{place} @{ast.dump(each)} {node.name}"
            if ast.unparse(each).rpartition(".")[2] in _ONLY_BINDS:
                yield Statement(form, lines, _body(node), _body(node), each, place, owner)
            else:
                yield Statement(form, lines, lines, function or lines, each, place, owner)
        header, inner, inner_owner = _header(node), function, owner
        lines = triggers = _header_lines(node, header)
        if isinstance(node, _FUNCTIONS):
            inner, inner_owner = (
                _body(node),
                owner or Owner(node.name, "ClassDef" in place, lines, False),
            )
            if any(COMPILES.search(ast.unparse(each)) for each in decorators):
                inner_owner = inner_owner._replace(is_compiled=True)
            # Defining it changes nothing until it is called, unless a default does some work.
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            if not any(isinstance(n, ast.Call) for each in defaults for n in ast.walk(each)):
                triggers = inner
        elif function and _has_no_code(node):
            triggers = function
        form, is_inert = f"{place} {ast.dump(header)}", not function and _is_standard(node)
        yield Statement(
            form, lines, triggers, inner or triggers, header, place, inner_owner, is_inert
        )
        for block in _BLOCKS:
            within = f"{place}/{type(node).__name__}.{block}:{getattr(node, 'name', '')}"
            yield from _of_block(getattr(node, block, ()), within, inner, inner_owner)


def _header(node: ast.AST) -> ast.AST:
    header = copy.copy(node)
    for field in (field for field in (*_BLOCKS, "decorator_list") if hasattr(node, field)):
        setattr(header, field, [])
    return header


def _header_lines(node: Any, header: ast.AST) -> range:
    if not any(hasattr(node, block) for block in _BLOCKS):
        return _span(node)
    first = node.pattern.lineno if isinstance(node, ast.match_case) else node.lineno
    ends = [getattr(part, "end_lineno", first) for part in ast.walk(header) if part is not header]
    return range(first, max([first, *ends]) + 1)


def _span(node: Any) -> range:
    return range(node.lineno, node.end_lineno + 1)


def _body(node: Any) -> range:
    return range(node.body[0].lineno, node.end_lineno + 1)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _has_no_code(node: ast.AST) -> bool:
    is_bare = isinstance(node, ast.AnnAssign) and node.value is None
    return is_bare or isinstance(node, ast.Global | ast.Nonlocal)


def _is_standard(node: ast.AST) -> bool:
    """Returns True only for a plain import, since `from math import prod` could replace a name."""
    names = node.names if isinstance(node, ast.Import) else ()
    return bool(names) and all(
        not alias.asname and alias.name.partition(".")[0] in sys.stdlib_module_names
        for alias in names
    )
