"""The list `workload.loras`: each adapter's name, and where it comes from."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

NONE = "none"  # the model with no adapter
_MOST_RANK = 512
_NAMED = re.compile(r"([^=]+)=(.+)")


def named(given: Sequence[str]) -> list[tuple[str, str]]:
    """Returns each one's name and source. With no `NAME=`, the name is the source's last part."""

    def pair(place: int, text: str) -> tuple[str, str]:
        if match := _NAMED.fullmatch(text):
            return match[1], match[2]
        return (
            f"random-{place}" if text.startswith("random:") else PurePath(text).name or text
        ), text

    return [pair(place, text) for place, text in enumerate(given, 1)]


def sources(given: Sequence[str]) -> dict[str, str | int]:
    """Returns each adapter's source by its name. That of a random one is its rank."""
    return {name: _rank(source) or source for name, source in named(given) if source != NONE}


def _rank(source: str) -> int | None:
    match = re.fullmatch(r"random:(\d{1,3})", source, re.ASCII)
    return int(match[1]) if match else None


def checked(given: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the list. Raises ValueError with the end of a sentence."""
    pairs = [pair for pair in named(given) if pair[1] != NONE]
    for name, count in Counter(name for name, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"has {count} adapters called {name}; name each, as in NAME=PATH")
    for _, source in pairs:
        if source.startswith("random:") and not 0 < (_rank(source) or 0) <= _MOST_RANK:
            raise ValueError(f"has {source}; give a rank from 1 to {_MOST_RANK}, as in random:8")
    return given
