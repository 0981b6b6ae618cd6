"""A target's options as the flags of a server's command line."""

import json
from collections.abc import Iterator, Mapping
from typing import Any


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Returns them as words. A name that begins with a dash is a flag already."""
    return [word for name, value in options.items() for word in _words(name, value)]


def _words(name: str, value: Any) -> Iterator[str]:
    flag = name if name.startswith("-") else f"--{name.replace('_', '-')}"
    match value:
        case None:
            pass
        case True:
            yield flag
        case False:
            yield flag.replace("--", "--no-", 1)
        case [list(), *_]:  # the flag is given once for each
            yield from (word for each in value for word in _words(name, each))
        case list():
            yield from (flag, *map(_word, value))
        case _:
            yield from (flag, _word(value))


def _word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
