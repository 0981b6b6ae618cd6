"""Where private values wait while the rest of abreast works with their seals.

A seal is a text such as `[hidden]-kqzvmaab`. `system/sealing.py` puts it in a value's place as the
value is read, and takes the value out again only for the process that it is meant for.
"""

import json
import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from abreast.private.harmless import is_harmless_variable, is_setting, names_a_key

HIDDEN = "[hidden]"
_LIKE_A_WORD = re.compile(r".{0,7}|[A-Za-z][a-z _-]{0,18}", re.S)
_BETWEEN_PARTS = re.compile(r"""[\s,;&|=:@"'\u2018-\u201d]+""")
_BEHIND_A_SCHEME = re.compile(r"(?:Bearer|Basic) +(\S+)|://[^\s/:@]*:([^\s/]+)@", re.I)


class Secret:
    """A private value, which cannot be printed, pickled or written as JSON."""

    __slots__ = ("_is_wrapping", "_value")

    def __init__(self, value: Any, is_wrapping: bool = False) -> None:
        """One that `is_wrapping` is a longer text, whose private parts are secrets of their own."""
        self._value, self._is_wrapping = value, is_wrapping

    def reveal(self) -> Any:
        """Returns the value itself."""
        return self._value

    def spellings(self) -> frozenset[str]:
        """Returns the texts by which it could show in a log."""
        return frozenset() if self._is_wrapping else _spellings(str(self._value))

    def __repr__(self) -> str:
        return HIDDEN

    def __reduce__(self) -> NoReturn:
        raise TypeError("a secret cannot be stored")


SECRETS: dict[str, Secret] = {}  # by seal, for the whole process, since any engine may echo any


def hidden(text: str, sparing_words: bool = False) -> str:
    """Returns another program's text without any private value, the environment's included.

    A value that could be an ordinary word is removed only where it stands as a whole word, and with
    `sparing_words` not at all.
    """
    inherited = (_of_the_environment(name, os.environ.get(name, "")) for name in os.environ)
    known = frozenset[str]().union(*inherited, *(s.spellings() for s in list(SECRETS.values())))
    for spelling in sorted((each for each in known if each in text), key=len, reverse=True):
        if not _LIKE_A_WORD.fullmatch(spelling):
            text = text.replace(spelling, HIDDEN)
        elif not sparing_words:
            text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", HIDDEN, text)
    return text


@cache
def _of_the_environment(name: str, value: str) -> frozenset[str]:
    """Most inherited variables that hold a mere word are the shell's, such as USER."""
    if is_setting(value) or is_harmless_variable(name):
        return frozenset()
    if names_a_key(name):
        return _spellings(value)
    passwords = (each for pair in _BEHIND_A_SCHEME.findall(value) for each in pair if each)
    return frozenset([*passwords, *([] if _LIKE_A_WORD.fullmatch(value) else _escaped(value))])


@cache
def _spellings(value: str) -> frozenset[str]:
    """Returns the value and its parts, such as each key of a list, as programs write them."""
    parts = [part for part in _BETWEEN_PARTS.split(value) if not _LIKE_A_WORD.fullmatch(part)]
    parts += [each for pair in _BEHIND_A_SCHEME.findall(value) for each in pair]
    wanted = (each.strip() for each in (value, *value.splitlines(), *parts))
    return frozenset(s for each in wanted if not is_setting(each) for s in _escaped(each))


def _escaped(text: str) -> Iterator[str]:
    yield from (text, repr(text)[1:-1], unquote(text), quote(text, "", errors="surrogateescape"))
    yield from (json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False))
