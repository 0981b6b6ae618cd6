"""Text as terminals may show it, and numbers as people write them."""

import re
import shlex
from collections.abc import Iterable

from abreast.redaction import hidden

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns text on one line, with no secret, and nothing that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), hidden(text))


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


_SPACES = re.compile(r"[\s'\u2019_]")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


def read_number(value: object, whole: bool = False) -> float:
    """Reads a number with either decimal mark, or raises ValueError.

    In a `whole` number, a lone mark before three digits can only be for thousands.
    """
    if type(value) not in (str, int, float):
        raise ValueError(value)
    text = _SPACES.sub("", str(value))
    marks = re.findall("[.,]", text)
    if _GROUPED.fullmatch(text) and (len(marks) > 1 or (whole and isinstance(value, str))):
        text = text.replace(marks[0], "")
    elif marks:
        text = text.replace("," if marks[-1] == "." else ".", "").replace(",", ".")
    if not abs(found := float(text)) < 1e19:
        raise ValueError(value)
    return found


def spelled(whole_seconds: int) -> str:
    """Returns a duration as it would be typed."""
    return f"{whole_seconds}s" if whole_seconds % 60 else f"{whole_seconds // 60}m"
