"""The rows that are requests to a server: their endpoint, their body, and what it asks for."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from abreast.worker.engine import Logged
from abreast.worker.http.logged import (
    CHAT,
    COMPLETIONS,
    GENERATE,
    IMAGES,
    MESSAGES,
    RESPONSES,
    full_path,
    is_media,
    media_in,
)
from abreast.workload.fields import Fields
from abreast.workload.headers import plain
from abreast.workload.logs import SESSIONS, is_noted, is_secret
from abreast.workload.numbers import read_number
from abreast.workload.prompts import Prompt, as_text, read_prompt, role_of
from abreast.workload.rows import Row

_PROMPTS = ("messages", "prompt", "input", "token_ids")
_OF_ANY_REQUEST = ("path", "endpoint", "stream", "stream_options", "ignore_eos", "min_tokens")
# These change an engine's work, and only its server reads them.
_OF_A_SERVER = (
    *("priority", "cache_salt", "best_of", "use_beam_search", "echo", "suffix", "prompt_logprobs"),
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("bad_words", "allowed_token_ids", "truncate_prompt_tokens", "reasoning_effort", "documents"),
    *("chat_template", "continue_final_message", "add_generation_prompt", "thinking_token_budget"),
    *("vllm_xargs", "kv_transfer_params"),
)
_SIGNS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "stream",
    "tools",
    "n",
    "stop",
)
_NUMBERS = (
    *("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "seed"),
    *("repetition_penalty", "logprobs", "top_logprobs", "n", "priority", "min_tokens", *_SIGNS[:3]),
)
_SPELLINGS = {
    plain(name): name
    for name in (
        *(*_PROMPTS, *_OF_A_SERVER, *_SIGNS, *_NUMBERS, "model", "logit_bias", "response_format"),
        *("tool_choice", "parallel_tool_calls"),
    )
} | {"maxnewtokens": "max_tokens"}
_OF_A_LOG = {*map(plain, _SIGNS), "maxnewtokens", "usage", "path", "endpoint", SESSIONS[0]}
_PATH = re.compile(r"(?:[A-Z]+ +)?(?:\w+://[^/]*)?(/[^?#\s]*)")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class Body(NamedTuple):
    """A request, as its client sent it."""

    path: str  # of its endpoint, as `Address.url` takes it
    fields: Row

    @property
    def is_usual(self) -> bool:
        """Whether an engine can be given its prompt."""
        return self.path in (CHAT, COMPLETIONS) and not _are_ids(self.fields.get("prompt"))

    @property
    def can_be_seen(self) -> bool:
        """Whether an engine can be given its images, which must lie in it and have no tools."""
        parts = [json.dumps(part, default=str) for part in media_in(self.fields)]
        is_inline = all('"data:image' in part for part in parts)
        return self.is_usual and is_inline and not (parts and self.fields.get("tools"))

    def prompt(self, fields: Fields, sees: bool) -> Prompt:
        """Takes it from the row's fields, with what it needs of a server. Raises Unusable."""
        prompt = read_prompt(fields)[1] if self.is_usual else self._stand_in()
        needs, variables = self._needs(sees), fields.take("chattemplatekwargs")
        for name in (*_OF_ANY_REQUEST, *needs, *(() if self.is_usual else _PROMPTS)):
            fields.take(plain(name))
        return prompt._replace(
            needs=needs, variables=variables if isinstance(variables, dict) else {}
        )

    def _needs(self, sees: bool) -> tuple[str, ...]:
        """Returns what it asks for that no engine can do without its server."""
        names = [name for name in _OF_A_SERVER if self.fields.get(name)]
        if self.fields.get("tool_choice", "auto") not in ("auto", "none"):
            names.append("tool_choice")
        if media_in(self.fields) and not sees:
            names.append(IMAGES)
        return (*names, *([] if self.path in (CHAT, COMPLETIONS) else [full_path(self.path)]))

    def _stand_in(self) -> Prompt:
        """The texts of an unusual request, end to end, stand for its prompt's length."""
        if _are_ids(ids := self.fields.get("prompt") or self.fields.get("token_ids", [])):
            return Prompt("", token_ids=tuple(ids))
        given = [self.fields.get(name) for name in ("system", "instructions", "tools", *_PROMPTS)]
        return Prompt(as_text("\n".join(_texts(given))) or " ")

    def logged(self, prompt: Prompt, cancel_us: int | None) -> Logged:
        """Returns it as it is stored and sent. A final message that is its reply is left out."""
        fields = dict(self.fields)
        if self.path == CHAT and not isinstance(prompt.content, str):
            count = None if fields.get("continue_final_message") else len(prompt.content)
            fields["messages"] = list(map(_in_openais_words, fields["messages"][:count]))
        return Logged(self.path, json.dumps(fields, default=str), cancel_us=cancel_us)


def without(row: Row, dropped: Collection[str]) -> Row:
    """Returns a row, or a body, without the fields that are to be dropped."""
    names = set(map(plain, dropped))
    names |= {"toolchoice", "paralleltoolcalls"} if "tools" in names else set()
    kept = {name: value for name, value in row.items() if plain(name) not in names}
    return without_media(kept) if IMAGES in names else kept


def without_media(row: Row) -> Row:
    """Returns it with only the text of its messages. One that has none gets three dots."""

    def message(turn: Any) -> Any:
        if not (isinstance(turn, dict) and isinstance(parts := turn.get("content"), list)):
            return turn
        kept = [part for part in parts if not is_media(part)]
        return turn | {"content": kept if kept == parts or any(_texts(kept)) else "..."}

    lists = (name for name in ("messages", "input") if isinstance(row.get(name), list))
    return row | {name: list(map(message, row[name])) for name in lists}


def body_in(outer: Row, nested: Row | None, times: Collection[str]) -> Body | None:
    """Returns a row's request, unless it is only a prompt. `times` are the fields for its time."""
    names = {plain(name): value for name, value in outer.items() if value is not None}
    if nested is None:
        if _OF_A_LOG.isdisjoint(names) and set(times).isdisjoint(names):
            return None
        nested = {k: v for k, v in outer.items() if not (is_noted(plain(k)) or plain(k) in times)}
    kept = ((k, v) for k, v in nested.items() if v is not None and not is_secret(plain(k)))
    fields = {_SPELLINGS.get(plain(name), name): value for name, value in kept}
    fields |= {name: _as_a_number(fields[name]) for name in _NUMBERS if name in fields}
    path = _endpoint(names, fields)
    return Body(path, fields) if path and not _names_a_file(fields) else None


def _as_a_number(value: Any) -> Any:
    """Some exports save numbers as text, and pandas saves whole ones as fractions."""
    with suppress(ValueError):
        if isinstance(value, str | float):
            return int(number) if (number := read_number(value)).is_integer() else number
    return value


def _endpoint(noted: Row, fields: Row) -> str | None:
    """Only the path of a logged URL is used, so a log can send nothing to another host."""
    if fields.keys().isdisjoint(_PROMPTS):
        return None
    places = (str(noted.get(name)).strip() for name in ("path", "endpoint", "url"))
    for found in filter(None, map(_PATH.match, places)):
        path = quote(found[1].rstrip("/"), safe="/%:", errors="replace")
        known = (each for each in (CHAT, COMPLETIONS, RESPONSES, MESSAGES) if path.endswith(each))
        if name := next(known, None):
            return name
        if re.search(r"/v\d+/|^/(de)?tokenize$", path) and ".." not in path:
            return path.removeprefix("/v1/")
    if "input" in fields and fields.keys() & {"max_output_tokens", "instructions"}:
        return RESPONSES
    if "messages" in fields and fields.keys() & {"system", "stop_sequences", "anthropic_version"}:
        return MESSAGES
    usual = {"messages": CHAT, "prompt": COMPLETIONS, "token_ids": GENERATE}
    return next((path for name, path in usual.items() if name in fields), None)


def _names_a_file(fields: Row) -> bool:
    """A dataset may name its images' files, which a server could not read."""
    if any(plain(name).startswith("image") for name in fields):
        return True
    images = (part for part in media_in(fields) if "image" in part["type"] and "source" not in part)
    return any(not re.search(r'"(data:|https?://)', json.dumps(p, default=str)) for p in images)


def _are_ids(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(type(each) is int for each in value)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from (text for each in value for text in _texts(each))
    elif isinstance(value, dict) and not is_media(value):
        yield from _texts([each for name, each in value.items() if name not in ("type", "role")])


def _in_openais_words(message: Row) -> Row:
    """A log that was written by hand may spell its keys and roles as a dataset does."""
    if message.get("role") in _ROLES:
        return message
    renamed = {"from": "role", "value": "content", "role": "role", "content": "content"}
    own = {renamed.get(plain(name), name): value for name, value in message.items()}
    return own | {"role": role_of(own["role"])}
