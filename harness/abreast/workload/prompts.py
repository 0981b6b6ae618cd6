"""What one row of a dataset asks for, or why it is left out."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

Message = tuple[str, str]  # role, content

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "assistant", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    "tool": "tool",
}


class Unusable(Exception):
    """A row that gives no request. The message is the reason that users see."""


class Prompt(NamedTuple):
    content: str | tuple[Message, ...]  # text is sent as it is; messages get the chat template
    reply: str | None = None
    output_tokens: int | None = None


def parse_row(row: Any) -> tuple[str, Prompt]:
    """Returns a row's layout and its prompt. Raises Unusable with the reason."""
    fields = _fields(row, "not a JSON object")
    for layout, read in _LAYOUTS.items():
        if fields.get(layout) is not None:
            prompt = read(fields[layout])
            return layout, prompt._replace(output_tokens=_count(fields.get("output_tokens")))
    raise Unusable("no prompt, messages, turns or conversations key")


def category_of(row: Any) -> str | None:
    value = _fields(row, "").get("category") if isinstance(row, dict) else None
    return str(value).strip() if isinstance(value, str | int) else None


def _sharegpt(turns: Any) -> Prompt:
    """The first question and the answer to it, as `vllm bench` takes them."""
    system: list[Message] = []
    turns = _list(turns)
    for index, turn in enumerate(turns):
        role, content = _message(turn)
        if role == "system":
            system.append((role, content))
        elif role == "user":
            following = map(_message, turns[index + 1 : index + 2])
            reply = [message for message in following if message[0] == "assistant"]
            return _chat([*system, (role, content), *reply])
    raise Unusable("no user message")


def _messages(turns: Any) -> Prompt:
    return _chat([_message(turn) for turn in _list(turns)])


def _turns(turns: Any) -> Prompt:
    # Later turns depend on the model's own answer, so two targets would not get the same ids.
    return _chat([("user", _text(turn)) for turn in _list(turns)[:1]])


def _prompt(text: Any) -> Prompt:
    if not _text(text).strip():
        raise Unusable("empty prompt")
    return Prompt(_text(text))


_LAYOUTS: dict[str, Callable[[Any], Prompt]] = {
    "conversations": _sharegpt,
    "messages": _messages,
    "turns": _turns,
    "prompt": _prompt,
}


def _chat(messages: list[Message]) -> Prompt:
    reply = messages.pop()[1] if messages and messages[-1][0] == "assistant" else None
    if not any(role == "user" and content.strip() for role, content in messages):
        raise Unusable("no user message")
    return Prompt(tuple(messages), reply or None)


def _message(turn: Any) -> Message:
    fields = _fields(turn, "a message is not an object")
    role = _ROLES.get(str(fields.get("role", fields.get("from"))).strip().lower())
    if role is None:
        raise Unusable("a message has an unknown role")
    return role, _text(fields.get("content", fields.get("value")))


def _text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(part, dict) for part in value):
        parts = [part.get("text") for part in value]  # OpenAI's content parts
        if all(isinstance(part, str) for part in parts):
            value = "".join(parts)
    if not isinstance(value, str):
        raise Unusable("the content is not text")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise Unusable("the text holds half of a surrogate pair") from None
    return value


def _count(value: Any) -> int | None:
    if value is None or value == "":
        return None
    try:
        number = float(value) if type(value) in (int, float, str) else 0.0
    except (ValueError, OverflowError):
        number = 0.0
    if not number.is_integer() or number < 1:
        raise Unusable("output_tokens is not a whole number above 0")
    return int(number)


def _fields(value: Any, otherwise: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Unusable(otherwise)
    return {key.strip().lower(): field for key, field in value.items()}


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise Unusable("the turns are not a list")
    return value


class Filtered:
    """Rows left out, by reason, each with the first line where it applied."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first_line: dict[str, int] = {}

    def add(self, reason: str, line: int) -> None:
        self.counts[reason] += 1
        self._first_line[reason] = min(line, self._first_line.get(reason, line))

    def __str__(self) -> str:
        return "; ".join(
            f"{reason}: {count:,}, first on line {self._first_line[reason]}"
            for reason, count in self.counts.most_common()
        )
