"""Finding the private values in what a user gives, and putting a seal in the place of each.

Names, digests, results and reports are then made of sealed text, and need no cleaning. Equal values
get equal seals on one machine. Sealing twice changes nothing, and `opened` undoes it.
"""

import base64
import contextlib
import hmac
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.private.harmless import is_harmless_variable, is_setting, names_a_key
from abreast.private.vault import HIDDEN, SECRETS, Secret
from abreast.system.cache import cache_dir
from abreast.system.dotted import parse_value, split_at_commas

SEAL = re.compile(rf"{re.escape(HIDDEN)}(?:-[a-z2-7]{{8}})?")
_WORD = re.compile(
    r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"""
    r"""|\\[^\r\n]|[^\s\\])+""",
    re.S,
)
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.S)
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_HEADER = re.compile(r"([A-Za-z][\w-]*: +)(.+)", re.S)
_OF_A_SHELL = re.compile(r"[;&|]+|\d?[<>].*")
_CREDENTIALS = re.compile(r"(?<=://)[^\s/]+(?=@)")
_QUERY = re.compile(r"://[^\s?]*\?\S+")
_PARAMETER = re.compile(r"(?<=[?&])([^=&?]*=)?([^&]*)")
_LAYER = re.compile(r"^\.?((cuda|compare|emulated)\.)?((scenarios|setups)\.[^.]*\.)?")
_SHORT_KEY_FLAGS = ("-H", "-hft")  # curl's header, and llama.cpp's token
_SCRIPTS = ("command", "serve_args")


def sealed_settings(value: Any, key: str = "") -> Any:
    """Returns a suite's keys, or the value of one, with the engines' private values sealed."""
    key = _LAYER.sub("", key)
    table, _, rest = key.partition(".")
    if isinstance(value, Mapping):
        return {name: sealed_settings(each, f"{key}.{name}") for name, each in value.items()}
    if table == "options":
        return sealed_option(rest.partition(".")[2], value)
    if isinstance(value, list):
        is_axis = table == "matrix"
        return [_sealed_choice(v, rest) if is_axis else sealed_settings(v, key) for v in value]
    if not isinstance(value, str) or table == "sampling":  # whose schemas are sent as they are
        return value
    if key in ("targets", "stand_in"):
        return sealed_target(value)
    if key == "control":  # the options of a target
        return sealed_target(f",{value}")[1:]
    return sealed_script(value) if key in ("serve_args", "git.build") else _in_urls(value)


def _sealed_choice(choice: Any, axis: str) -> Any:
    """A table on a matrix's axis has a `name`, and keys that are whole or lie under the axis."""
    if not isinstance(choice, dict):
        return sealed_settings(choice, axis)
    is_whole = not axis.startswith(("options", "sampling"))
    keys = {name: name if is_whole else f"{axis}.{name}" for name in choice.keys() - {"name"}}
    return choice | {name: sealed_settings(choice[name], key) for name, key in keys.items()}


def sealed_target(text: str) -> str:
    """Returns a target as it was written, but for its private values."""
    parts: list[str] = []
    for part in split_at_commas(re.sub(r"(?<=://)[^\s/=]*,[^\s/=]*(?=@)", _seal_match, text)):
        name, equals, typed = part.partition("=")
        if equals and parts:
            safe = sealed_option(name.strip(), value := parse_value(typed))
            is_bare = isinstance(safe, str) and not re.search(r"[\s,\"']|^\{", safe)
            written = safe if is_bare else json.dumps(safe, ensure_ascii=False)
            parts.append(part if safe == value else f"{name}={written}")
        else:  # after a private value, it may be the rest of that value
            parts.append(_seal(part) if parts[1:] and HIDDEN in parts[-1] else _in_urls(part))
    return ",".join(parts)


def sealed_option(name: str, value: Any) -> Any:
    """Returns the value of an engine's option, or of a server's flag, under its dotted name."""
    if isinstance(value, Mapping):
        return {key: sealed_option(f"{name}.{key}", each) for key, each in value.items()}
    if isinstance(value, list):
        is_command = name.lstrip(".") == "command"
        return list(_in_words(value)) if is_command else [sealed_option(name, v) for v in value]
    if _is_private(name):
        return _seal(value)
    if not isinstance(value, str):
        return value
    if name.lstrip(".") in _SCRIPTS:
        return sealed_script(value)
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(table := json.loads(value), dict | list):
            return value if sealed_option(name, table) == table else _seal(value, is_wrapping=True)
    return _in_urls(value)


def sealed_script(script: str) -> str:
    """Returns a command line with its private words sealed, and all the others as they were."""
    typed = _WORD.findall(script)
    words = list(map(_unquoted, typed))
    replaced = map(_as_typed, typed, words, _in_words(words))
    return _WORD.sub(lambda _: next(replaced), script)


def opened(value: Any) -> Any:
    """Returns data with each seal's value in its place. Raises BadInput for an unknown seal."""
    if isinstance(value, Mapping):
        return {key: opened(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(opened, value))
    if not isinstance(value, str) or HIDDEN not in value:
        return value
    for seal in (seal for seal in SEAL.findall(value) if seal not in SECRETS):
        raise BadInput(f"{seal} stands for a private value; write that value in its place.")
    if value in SECRETS:
        return SECRETS[value].reveal()
    return SEAL.sub(lambda seal: str(SECRETS[seal[0]].reveal()), value)


def _is_private(name: str) -> bool:
    *tables, last = name.split(".")
    if "env" in tables:
        return not is_harmless_variable(last)
    if "properties" in tables:  # of a JSON schema
        return False
    return last in _SHORT_KEY_FLAGS or any(map(names_a_key, [*tables, last]))


def _in_words(words: Sequence[Any]) -> Iterator[Any]:
    """Yields a command's words. All that follow a key flag are keys, up to the next flag."""
    flag, before = "", None
    for word in words:
        text = str(word)
        may_be_a_key = before == flag and _is_private(flag) and not text.startswith("--")
        if (found := _FLAG.fullmatch(text)) and not may_be_a_key:
            flag, value = found.groups()
            yield word if value is None else f"{flag}={sealed_option(flag, value)}"
        elif _OF_A_SHELL.fullmatch(text) and not may_be_a_key:
            flag = ""
            yield word
        elif (found := _HEADER.fullmatch(text)) and _is_private(flag):
            yield found[1] + _seal(found[2])
        elif _is_private(flag) or (flag in ("-u", "--user") and ":" in text):
            yield _seal(word)
        elif (found := _VARIABLE.fullmatch(text)) and not re.fullmatch(r"-\w*c", flag):
            yield f"{found[1]}={sealed_option(f'env.{found[1]}', found[2])}"
        elif _WORD.findall(text)[1:] and not text.startswith("{"):  # a script for a shell
            yield sealed_script(text)
        else:
            yield sealed_option(flag, word)
        before = word


def _unquoted(typed: str) -> str:
    with contextlib.suppress(ValueError):
        if not re.search(r'(^|=)[{\[]+"', typed):  # bare JSON keeps its quotes
            return " ".join(shlex.split(typed))
    return typed


def _as_typed(typed: str, word: str, safe: str) -> str:
    """Returns a sealed word in a form that opens to exactly what was typed."""
    if safe == word or typed == word:
        return typed if safe == word else safe
    if typed.count(word) == 1:
        return typed.replace(word, safe)
    name = found[0] if (found := re.match(r"[\w.-]+=", safe)) and typed.startswith(found[0]) else ""
    return name + str(_seal(typed.removeprefix(name), is_wrapping=True))


def _in_urls(text: str) -> str:
    def parameter(found: re.Match[str]) -> str:
        name = found[1] or ""
        return found[0] if name.endswith("version=") else name + _seal(found[2])

    text = _CREDENTIALS.sub(_seal_match, text)
    return _QUERY.sub(lambda url: _PARAMETER.sub(parameter, url[0]), text)


def _seal_match(found: re.Match[str]) -> str:
    if (password := found[0].partition(":")[2]) and HIDDEN not in password:
        _seal(password)
    return str(_seal(found[0]))


def _seal(value: Any, is_wrapping: bool = False) -> Any:
    if is_setting(value) or SEAL.fullmatch(str(value)):
        return value
    value = opened(value)
    # A node of a cluster has another salt, and keeps the seals that it was sent.
    known = (seal for seal, secret in SECRETS.items() if repr(secret.reveal()) == repr(value))
    mark = hmac.digest(_salt(cache_dir()), ascii(value).encode(), "sha256")[:5]
    seal = next(known, f"{HIDDEN}-{base64.b32encode(mark).decode().lower()}")
    if not (is_wrapping and seal in SECRETS):
        SECRETS[seal] = Secret(value, is_wrapping)
    return seal


@cache
def _salt(folder: Path) -> bytes:
    """Without the salt, which stays on this machine, a seal cannot be tried against guesses."""
    if given := os.environ.get("ABREAST_SALT"):
        return os.fsencode(given)
    path, new = folder / "salt", os.urandom(32)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(new)
    with contextlib.suppress(OSError):
        return path.read_bytes() or new
    return new
