"""A parser's name as a case: `parser:tool=NAME`, `parser:reasoning=NAME`, or both with a `+`."""

from collections.abc import Collection
from typing import NamedTuple

from abreast.parsers.formats import deployed_pairs


class Parser(NamedTuple):
    """A tool parser, a reasoning parser, or one of each as a server composes them."""

    tool: str | None = None
    reasoning: str | None = None

    def __str__(self) -> str:
        return "parser:" + "+".join(f"{k}={name}" for k, name in self._asdict().items() if name)


def parsers_among(tool: Collection[str], reasoning: Collection[str]) -> list[Parser]:
    """Returns each of these alone, and then the pairs that go together."""
    pairs = [*((name, name) for name in sorted(tool)), *deployed_pairs()]
    return [
        *(Parser(tool=name) for name in sorted(tool)),
        *(Parser(reasoning=name) for name in sorted(reasoning)),
        *(Parser(*pair) for pair in pairs if pair[0] in tool and pair[1] in reasoning),
    ]
