"""What the harness and an engine's parsers say to each other."""

import re
from typing import Any, TypedDict

# Text that is one token in the tokenizer which parsers are given.
MARKER = re.compile(r"""<\|"\|>|</?[^<>\s="'\\()\[\]{}?*$]{3,48}>|\[/?[A-Z_]{4,24}\]""")


class Utterance(TypedDict):
    """A model's output, as a server would hand it to a parser."""

    text: str
    prompt: str
    request: dict[str, Any]  # fields of a chat request
    chunks: list[int] | None  # their lengths in characters, if it is streamed


class Parse(TypedDict):
    """All that it takes to have an utterance read again."""

    choice: dict[str, Any]  # the arguments by which the parser was chosen
    utterance: Utterance


class Reading(TypedDict, total=False):
    """What a client would have of it. A parser that raised has only the `error`."""

    thought: str
    answer: str
    calls: list[tuple[str, str]]  # the name and the arguments of each
    facts: dict[str, Any]  # what else the server takes from the parser
    error: str
