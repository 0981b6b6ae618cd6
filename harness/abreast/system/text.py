"""Text for people: safe for a terminal, quoted for a shell, counted and timed in words."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns text on one line, with nothing that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def command_line(words: Iterable[str]) -> str:
    """Returns words for a shell, quoted as a person would, and not as `shlex.join` does."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if flag := re.match(r"--[\w-]+=(?=.)", word):
        return flag[0] + _quoted(word[flag.end() :])
    if "'" not in word or "!" in word:
        return shlex.quote(word)
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", word) + '"'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def first_few(items: Sequence[str], most: int, noun: str = "") -> str:
    """Returns up to `most` items, which may hold commas, and how many more there are."""
    more = len(items) - most
    rest = counted(more, f"more {noun}") if noun else f"{more:,} more"
    return "; ".join(items[:most]) + (f"; and {rest}" if more > 0 else "")


def spelled(whole_seconds: int) -> str:
    """Returns a duration as it would be typed."""
    return f"{whole_seconds}s" if whole_seconds % 60 else f"{whole_seconds // 60}m"


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def pairs(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
