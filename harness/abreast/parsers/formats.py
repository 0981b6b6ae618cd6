"""Writing a message as a model would: its thought, its answer and its calls, in one format."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import tomli

from abreast.worker.parsing import MARKER

Call = tuple[str, Mapping[str, Any]]  # a function's name, and its arguments

_LETTERS = 5  # in a token
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
# From a marker that opens something to the one that may close it.
_CLOSINGS = {"^<": "</", r"^\[": "[/", "start|begin": "end", "START": "END", "prefix": "suffix"}


class Message(NamedTuple):
    """What a model means to say."""

    thought: str | None = None
    answer: str = ""
    calls: Sequence[Call] = ()


@dataclass(frozen=True)
class Format:
    """Templates for the parts of a message. It has no `call` or no `thought` if it lacks those."""

    thought: str = ""
    answer: str = "$text"
    calls: str = "$calls"
    call: str = ""
    between: str = ""  # two calls
    argument: str = ""
    comma: str = ""  # between two arguments
    quote: str = '"'  # around each text in `$quoted`
    tokens: Sequence[str] = ()  # the only ones beside bytes, if not every marker is a token
    tokenizer: Mapping[str, Any] = field(default_factory=dict)  # keys of its configuration

    def written(self, message: Message) -> str:
        """Returns the text that a model would generate."""
        thought, answer, calls = message
        parts = [] if thought is None else [_filled(self.thought, text=thought)]
        parts += [_filled(self.answer, text=answer)] if answer else []
        if each := [self._call(index, *call) for index, call in enumerate(calls)]:
            parts.append(_filled(self.calls, calls=self.between.join(each)))
        return "".join(parts)

    @property
    def opening(self) -> str:
        """What comes before a thought. Many chat templates end the prompt with it."""
        return re.split(r"\$\{?text", self.thought)[0]

    def lengths(self, text: str, letters: int = _LETTERS) -> list[int]:
        """Returns those of a text's tokens: markers, so many letters, or one other character."""
        whole = "|".join(map(re.escape, self.tokens)) or MARKER.pattern
        word = rf" ?\w{{1,{letters}}}|" if letters > 1 else ""
        return [len(match[0]) for match in re.finditer(f"{whole}|{word}.", text, re.S)]

    def of_thoughts(self) -> "Format":
        """Returns it without its calls."""
        return Format(self.thought, self.answer, tokens=self.tokens, tokenizer=self.tokenizer)

    def after(self, thoughts: "Format") -> "Format":
        """Returns its calls, with the thoughts and answers of another."""
        return replace(self, thought=thoughts.thought, answer=thoughts.answer)

    def _call(self, index: int, name: str, arguments: Mapping[str, Any]) -> str:
        each = (self._argument(key, value) for key, value in arguments.items())
        return _filled(
            self.call,
            name=name,
            index=str(index),
            arguments=self.comma.join(each),
            json=_json(arguments),
            object=_json({"name": name, "arguments": arguments}),
        )

    def _argument(self, key: str, value: Any) -> str:
        return _filled(
            self.argument,
            key=key,
            value=value if isinstance(value, str) else _json(value),
            python=repr(value),
            quoted=self._quoted(value),
            type=type_of(value),
            is_text=_json(isinstance(value, str)),
        )

    def _quoted(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{k}:{self._quoted(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._quoted, value)) + "]"
        return self.quote + value + self.quote if isinstance(value, str) else _json(value)


def type_of(value: Any) -> str:
    """Returns its type in a JSON schema."""
    return "null" if value is None else _TYPES.get(type(value), "object")


def deployed_pairs() -> list[tuple[str, str]]:
    """Returns the tool and reasoning parsers that go together though their names differ."""
    return [(tool, reasoning) for tool, reasoning in _tables()["pairs"]]


def format_named_for(kind: str, parser: str) -> Format | None:
    """Returns the one that names this parser. `kind` is "tool" or "reasoning"."""
    tables = _tables()["formats"].items()
    return next((_format(name) for name, table in tables if parser in table.get(kind, ())), None)


def formats_to_try(kind: str, markers: Collection[str]) -> Iterator[Format]:
    """Yields the known ones and the usual shapes between pairs of these markers, safest first."""
    known = [_format(name) for name in _tables()["formats"]]
    if kind == "reasoning":
        yield from (each.of_thoughts() for each in [_format("think"), *known] if each.thought)
        yield from (Format(thought=f"{a}${{text}}{b}") for a, b in _pairs_among(markers))
        return
    # Markers come first, since some parsers find bare JSON inside any text.
    for opening, closing in _pairs_among(markers):
        yield Format(call=f"{opening}$object{closing}")
        for shape in map(_format, ("json-list", "python")):
            yield replace(shape, calls=f"{opening}[$calls]{closing}")
    yield from (replace(each, answer="$text") for each in known if each.call)


def _pairs_among(markers: Collection[str]) -> Iterator[tuple[str, str]]:
    for opening in sorted(markers):
        closings = (re.sub(old, new, opening, count=1) for old, new in _CLOSINGS.items())
        yield from ((opening, each) for each in closings if each != opening and each in markers)


def _format(name: str) -> Format:
    table = dict(_tables()["formats"][name])
    base = _format(table["like"]) if "like" in table else Format()
    return replace(
        base, **{k: v for k, v in table.items() if k not in ("like", "tool", "reasoning")}
    )


@cache
def _tables() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("formats.toml").read_text("utf-8"))


def _filled(template: str, **values: str) -> str:
    return Template(template).safe_substitute(values)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
