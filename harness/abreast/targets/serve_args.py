"""A server's command line, as people paste it, read as a target's options."""

import itertools
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from abreast.errors import BadInput
from abreast.private.vault import hidden
from abreast.system.sealing import opened, sealed_option
from abreast.worker.registry import EngineSpec

# Quoted text, or what a shell would get wrong: a comment, a continued line, or bare JSON.
_PIECE = re.compile(
    r"""(?P<quoted>'[^']*'|"(?:\\.|[^"\\])*")"""
    r"""|(?P<json>(?<![^\s=])[{\[]+"\S*)|(?<!\S)#.*|\\[ \t]*(?:\r?\n|$)"""
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ")
_FLAG = re.compile(r"--?[a-zA-Z]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_OF_A_SHELL = re.compile(r"&&?|\|.*|;|[\d&]?>.*")
_OF_A_COMMAND = re.compile(
    r"\$|export|env|exec|nohup|uv|run|serve|-m|(\S*/)?(python[\d.]*|vllm|sglang|llama-server)"
    r"|vllm\.entrypoints\.\S+|sglang\.launch_server"
)


def read_serve_args(line: str, spec: EngineSpec) -> dict[str, Any]:
    """Returns the options of a line, with their private values sealed. Raises BadInput.

    The command itself may come first, with variables before it and the model after it.
    """
    words = _words(opened(line))
    options: dict[str, Any] = {}
    while words and _is_before_the_flags(words):
        word = words.pop(0)
        if assignment := _ASSIGNMENT.fullmatch(word):
            options[f"env.{assignment[1]}"] = assignment[2]
        elif not _OF_A_COMMAND.fullmatch(word):
            if "model" in options or word == "docker":
                raise BadInput(
                    f"--serve-args has {hidden(word)!r} before its flags; give only "
                    f"`{spec.command}`, the model and its flags, or start it with "
                    "openai,command=."
                )
            options["model"] = word
    given: dict[str, list[list[str]]] = {}
    for flag, values in _flags(words):
        is_negated = flag.startswith("--no-") and not values
        name = option_name(flag.replace("--no-", "--", is_negated), spec)
        given.setdefault(name, []).append(values)
        options[name] = False if is_negated else _value(name, given[name])
    return {name: sealed_option(name, value) for name, value in options.items()}


def option_name(flag: str, spec: EngineSpec) -> str:
    """Returns a flag's one name, however it is spelled. An unknown short flag keeps its dash."""
    first, dot, rest = flag.partition(".")
    name = first.lstrip("-").replace("-", "_")
    is_short = first.startswith("-") and not first.startswith("--")
    return spec.aliases.get(name, first if is_short else name) + dot + rest


def as_named(options: Mapping[str, Any], spec: EngineSpec) -> dict[str, Any]:
    """Returns a server's options under their one name, over those of any `serve_args` in them."""
    named = {option_name(name, spec): value for name, value in options.items()}
    return read_serve_args(str(named.pop("serve_args", "")), spec) | named


def _words(line: str) -> list[str]:
    def mended(piece: re.Match[str]) -> str:
        return piece["quoted"] or (shlex.quote(piece["json"]) if piece["json"] else " ")

    try:
        words = shlex.split(_PIECE.sub(mended, line.translate(_TYPOGRAPHY)))
    except ValueError:
        raise BadInput(
            "--serve-args has a quotation mark that is never closed; close it."
        ) from None
    for word in (word for word in words if re.fullmatch(r"(\S+=)?\$\{?\w+\}?\S*", word)):
        raise BadInput(
            f"--serve-args has {hidden(word)}, and no shell reads it; write out its value."
        )
    return list(itertools.takewhile(lambda word: not _OF_A_SHELL.fullmatch(word), words))


def _is_before_the_flags(words: list[str]) -> bool:
    is_pythons = words[0] == "-m" and re.match(r"vllm\.|sglang\.", "".join(words[1:2]))
    return bool(is_pythons) or not _FLAG.match(words[0])


def _flags(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    starts = [place for place, word in enumerate(words) if _FLAG.match(word)]
    for start, end in itertools.pairwise([*starts, len(words)]):
        flag, equals, value = words[start].partition("=")
        yield flag, ([value] if equals else []) + words[start + 1 : end]


def _value(name: str, occurrences: list[list[str]]) -> Any:
    match occurrences:
        case [[]] | [[], *_]:
            return True
        case [[word]]:
            return _typed(word, is_nested="." in name)
        case [words]:
            return words
    return occurrences


def _typed(word: str, is_nested: bool) -> Any:
    """Returns a number as one, if it is written back the same. JSON stays the very text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(word.lower() if word in ("True", "False") else word)
        if is_nested or (type(value) in (int, float) and json.dumps(value) == word):
            return value
    return word
