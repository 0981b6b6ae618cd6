"""What the source says of when a line runs: its conditions, and the settings that those read."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

_OF_THE_MODEL = re.compile(r"_?(hf_)?(text_)?config")
_OF_THE_ENGINE = re.compile(r"(cache|model|load|scheduler)_config")
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMMON = 12  # a name that is given more values than this says nothing


class Guard(NamedTuple):
    """A condition on the way to a line."""

    test: ast.expr
    holds: bool  # or it must fail


class Place(NamedTuple):
    """Where a line lies."""

    scopes: tuple[str, ...] = ()  # its classes and functions, the outermost first
    guards: tuple[Guard, ...] = ()


class Setting(NamedTuple):
    """A key of the model's configuration, or an option of the engine."""

    name: str
    is_option: bool
    default: Any = None  # that the code assumes where a configuration lacks it


class Source:
    """A Python file, indexed by line and by name."""

    def __init__(self, text: bytes) -> None:
        self.places: dict[int, Place] = {}
        self._simple: list[tuple[ast.stmt, Place]] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._index(ast.parse(text).body, Place())

    def _index(self, block: Sequence[Any], place: Place) -> None:
        for node in block:
            lines = range(node.lineno, node.end_lineno + 1)
            self.places |= dict.fromkeys(lines, place)
            if isinstance(node, _SCOPES):
                inner = Place((*place.scopes, node.name))
                self.places |= dict.fromkeys(lines, inner)
                self._index(node.body, inner)
            elif isinstance(node, ast.If):
                self._index(node.body, _under(place, node.test, True))
                self._index(node.orelse, _under(place, node.test, False))
                if isinstance(node.body[-1], _EXITS):
                    place = _under(place, node.test, False)
            elif hasattr(node, "body"):
                self._index(node.body, place)
            else:
                self._simple.append((node, place))

    @cached_property
    def behind(self) -> dict[str, list[list[ast.AST]]]:
        """What each name is assigned or passed, and the conditions for that or for calling it."""
        found = defaultdict[str, list[list[ast.AST]]](list)
        for statement, place in self._simple:
            tests = [guard.test for guard in place.guards]
            for node in ast.walk(statement):
                match node:
                    case ast.Assign([target, *_], value) | ast.AnnAssign(
                        target, _, ast.expr() as value
                    ):
                        found[_name(target)].append([value, *tests])
                    case ast.keyword(str(name), value):
                        found[name].append([value])
                    case ast.Call(function) if tests:
                        found[_name(function)].append([*tests])
        return found


@cache
def source_at(path: str) -> Source:
    """Returns an empty one for a file that is missing or is no Python."""
    try:
        return Source(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return Source(b"")


def settings_behind(
    nodes: Iterable[ast.AST], sources: Sequence[Source], depth: int
) -> Iterator[tuple[Setting, list[str]]]:
    """Yields what the code reads, through so many assignments, the nearest first.

    With each come the texts that it, or a name that it was assigned to, is compared with.
    """
    layer, seen = [(node, list[str]()) for node in nodes], set[str]()
    for _ in range(depth + 1):
        following = []
        for node, earlier in layer:
            compared = dict(_compared_texts(node))
            for part in ast.walk(node):
                texts = compared.get(part, earlier)
                if setting := _setting(part):
                    yield setting, texts
                elif (name := _name(part)) and name not in seen:
                    seen.add(name)
                    given = [each for source in sources for each in source.behind.get(name, ())]
                    if len(given) <= _COMMON:
                        following += [(each, texts) for group in given for each in group]
        layer = following


def _under(place: Place, test: ast.expr, holds: bool) -> Place:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _under(place, test.operand, not holds)
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And if holds else ast.Or):
        for part in test.values:
            place = _under(place, part, holds)
        return place
    return place._replace(guards=(*place.guards, Guard(test, holds)))


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _setting(node: ast.AST) -> Setting | None:
    match node:
        case ast.Attribute(owner, name):
            default = None
        case ast.Call(ast.Name("getattr" | "hasattr"), [owner, ast.Constant(str(name)), *rest]):
            default = next((each.value for each in rest if isinstance(each, ast.Constant)), None)
        case _:
            return None
    is_option = bool(_OF_THE_ENGINE.fullmatch(_name(owner)))
    is_read = (is_option or _OF_THE_MODEL.fullmatch(_name(owner))) and not name.endswith("config")
    return Setting(name, is_option, default) if is_read else None


def _compared_texts(node: ast.AST) -> Iterator[tuple[ast.AST, list[str]]]:
    """Yields the left side of each comparison, with the texts on its right."""
    for comparison in (each for each in ast.walk(node) if isinstance(each, ast.Compare)):
        right = comparison.comparators[0]
        values = (
            each.value for each in getattr(right, "elts", [right]) if isinstance(each, ast.Constant)
        )
        yield comparison.left, [value for value in values if isinstance(value, str)]
