"""The prompt and the reply in one row of a dataset, in each of the layouts that people use."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from abreast.worker.engine import Logged
from abreast.worker.kinds import Payload
from abreast.workload.bodies import chat_with_tools
from abreast.workload.conversations import Mark
from abreast.workload.fields import Fields
from abreast.workload.rows import Unusable

Message = tuple[str, str]  # role, content

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "assistant", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_REPLIES = ("output", "answer", "response", "completion")


class Prompt(NamedTuple):
    """What one row asks for."""

    content: str | tuple[Message, ...]  # text is sent as it is; messages get the chat template
    reply: str | None = None
    output_tokens: int | None = None
    at_us: int | None = None  # from the file's first row
    sampling: Mapping[str, Any] = {}
    chat: str | None = None  # with tools, the messages and the tools as JSON
    payload: Payload | None = None  # all that is asked, if its kind has one
    lora: str | None = None
    image_chat: str | None = None  # with images, all its messages
    token_ids: tuple[int, ...] = ()  # in the place of its content
    samples: int = 1
    logged: Logged | None = None  # if it is a request to a server
    needs: tuple[str, ...] = ()  # what it asks for that only a server can be sent
    mark: Mark | None = None
    limit: int | None = None  # of its output, if it was cancelled before that
    variables: Mapping[str, Any] = {}  # for the chat template
    model: str | None = None  # that it names, unless that is an adapter


def read_prompt(fields: Fields, column: str | None = None) -> tuple[str, Prompt]:
    """Returns the plain name of the field that holds the prompt, and the prompt.

    `column` is the only field to look in. Raises Unusable with the reason.
    """
    if column and column in fields:
        value = fields.take(column)
        is_chat = isinstance(value, list) and not _is_text(value)
        return column, (_messages if is_chat else _with_reply)(value, fields)
    for name, read in () if column else _LAYOUTS.items():
        if name in fields:
            return name, read(fields.take(name), fields)
    raise Unusable("no field that holds a prompt")


def _sharegpt(turns: Any, _: Fields) -> Prompt:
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


def _messages(turns: Any, fields: Fields) -> Prompt:
    prompt = _chat([_message(turn) for turn in _list(turns)])
    return prompt._replace(chat=chat_with_tools(fields, turns[: len(prompt.content)]))


def _turns(turns: Any, _: Fields) -> Prompt:
    # Later turns depend on the model's own answer, so two targets would not get the same ids.
    return _chat([("user", as_text(turn)) for turn in _list(turns)[:1]])


def _prompt(text: Any, _: Fields) -> Prompt:
    if not as_text(text).strip():
        raise Unusable("empty prompt")
    return Prompt(as_text(text))


def _with_reply(text: Any, fields: Fields) -> Prompt:
    return _prompt(text, fields)._replace(reply=_reply(fields))


def _alpaca(instruction: Any, fields: Fields) -> Prompt:
    parts = (as_text(part) for part in (instruction, fields.take("input", "context") or ""))
    return _chat([("user", "\n\n".join(filter(str.strip, parts)))])._replace(reply=_reply(fields))


_LAYOUTS: dict[str, Callable[[Any, Fields], Prompt]] = {
    "conversations": _sharegpt,
    "messages": _messages,
    "turns": _turns,
    "prompt": _prompt,
    "conversation": _sharegpt,
    "instruction": _alpaca,
    **dict.fromkeys(("question", "problem", "query", "input", "inputs", "text"), _with_reply),
}
PROMPT_FIELDS = frozenset(_LAYOUTS)


def _reply(fields: Fields) -> str | None:
    texts = (name for name in _REPLIES if isinstance(fields.peek(name), str))
    return as_text(fields.take(*texts) or "") or None


def _chat(messages: list[Message]) -> Prompt:
    reply = messages.pop()[1] if messages and messages[-1][0] == "assistant" else None
    if not any(role == "user" and content.strip() for role, content in messages):
        raise Unusable("no user message")
    return Prompt(tuple(messages), reply or None)


def _message(turn: Any) -> Message:
    fields = Fields(turn, "a message is not an object")
    role, content = role_of(fields.take("role", "from")), fields.take("content", "value")
    return role, as_text("" if content is None and "toolcalls" in fields else content)


def role_of(given: object) -> str:
    """Returns OpenAI's name of a role. Raises Unusable."""
    if not (role := _ROLES.get(str(given).strip().lower())):
        raise Unusable("a message has an unknown role")
    return role


def _is_text(parts: list[Any]) -> bool:
    """Returns whether these are OpenAI's content parts, and all of them text."""
    return all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts)


def is_image(part: Any) -> bool:
    """Returns whether a part of a message is one."""
    return isinstance(part, dict) and "image" in str(part.get("type"))


def as_text(value: Any) -> str:
    """Returns a text, or OpenAI's parts of one joined. Raises Unusable for anything else."""
    if isinstance(value, list) and _is_text(value):
        value = "".join(part["text"] for part in value)
    if isinstance(value, list) and any(map(is_image, value)):
        raise Unusable("an image, which the model does not take")
    if not isinstance(value, str):
        raise Unusable("the content is not text")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise Unusable("the text holds half of a surrogate pair") from None
    return value


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise Unusable("the turns are not a list")
    return value
