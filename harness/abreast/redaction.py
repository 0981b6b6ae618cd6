"""Keeping secrets out of all that abreast writes or prints.

Secrets are learnt from what the user gave, and hidden by their value on the way out. They reach
engines and servers untouched. A prompt or an output that merely looks like one is left alone.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "[hidden]"

_WORD = r"(?:key|token|secret|passw(?:or)?d|auth(?:orization)?|credentials?|sig(?:nature)?)(?:_id)?"
_NAME = re.compile(rf"{_WORD}$", re.I)
# What precedes a secret in an assignment, a header, JSON, a query or a command, however quoted.
_BEFORE = (
    rf"""(?:(?:{_WORD}|[?&]code)["'\\]*\s*[=:]|--[\w-]{{0,40}}{_WORD}["'\\]*[\s,])"""
    r"""["'\\\s[]*(?:(?:Bearer|Basic)\s+)?"""
)
_IN_A_TEXT = re.compile(rf"""{_BEFORE}([^\s"'\\,&{{[-][^\s"'\\,&]*)""", re.I)
_IN_A_URL = re.compile(r"://([^\s/:@]*(?::([^\s/]*))?)@")
_NO_SECRET = re.compile(r"\d{0,5}|true|false|none|<.*>|\[hidden].*", re.I)  # as in eos_token=2
# Such a value could be a word of ours, so it is hidden only after its name.
_PLAIN = re.compile(r".{1,7}|[a-z_/-]{8,19}")

_known: set[str] = set()  # for the whole process, since an error may be raised anywhere in it


def learn_secrets(given: object) -> None:
    """Takes note of those in a user's settings, targets or commands, and in the environment."""
    found = (*_secrets_in(given), *_secrets_in(os.environ))
    _known.update(secret for secret in map(str.strip, found) if not _NO_SECRET.fullmatch(secret))


def _secrets_in(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _secrets_in(each, str(key))
    elif isinstance(value, list | tuple):
        for before, each in zip(("", *value), value, strict=False):
            yield from _secrets_in(each, _flag(before) or name)
    elif _NAME.search(name):
        yield from (str(value), str(value).rpartition(" ")[2])  # the latter of "Bearer KEY"
    elif isinstance(value, str):
        yield from _IN_A_TEXT.findall(value)
        yield from (part for parts in _IN_A_URL.findall(value) for part in parts)


def _flag(word: object) -> str:
    return word if isinstance(word, str) and word.startswith("--") else ""


def hidden(text: str) -> str:
    """Returns text without the secrets that are known."""
    for secret in sorted((each for each in _known if each in text), key=len, reverse=True):
        if _PLAIN.fullmatch(secret):
            named = rf"((?i:{_BEFORE})|://){re.escape(secret)}(?!\w)"
            text = re.sub(named, rf"\g<1>{HIDDEN}", text)
        else:
            text = text.replace(secret, HIDDEN)
    return text


def hidden_in_data(value: Any, name: str = "") -> Any:
    """Returns JSON data without the secrets that are known. Its keys and its shape are kept."""
    if isinstance(value, dict):
        return {key: hidden_in_data(each, key) for key, each in value.items()}
    if isinstance(value, list):
        pairs = zip(("", *value), value, strict=False)
        return [hidden_in_data(each, _flag(before) or name) for before, each in pairs]
    if _NAME.search(name) and str(value).strip() in _known:
        return HIDDEN
    return hidden(value) if isinstance(value, str) else value


def may_hold_secrets(json_text: str) -> bool:
    """Returns False if `hidden_in_data` would change nothing, which is quick to tell."""
    # JSON escapes quotes and backslashes, so only what comes before them is looked for.
    return any(re.split(r'["\\\x00-\x1f]', secret)[0] in json_text for secret in _known)
