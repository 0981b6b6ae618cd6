"""Text to token ids and back, as transformers would do it but without importing torch."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from os.path import commonprefix
from typing import Any, NoReturn

import tokenizers
from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from abreast.errors import ModelUnfit, one_line
from abreast.model.checkpoint import Checkpoint, read_json

# Some templates print today's date, which would change the workload overnight.
_FIXED_DATE = date(2025, 1, 1)


class ChatRejected(Exception):
    """The model's chat template does not take this conversation."""


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._file = checkpoint.folder / "tokenizer.json"
        self._config = read_json(checkpoint.folder / "tokenizer_config.json")

    def ordinary_ids(self) -> Sequence[int]:
        """Returns the ids that may stand in a synthetic prompt: all but special ones."""
        size = self._checkpoint.vocab_size
        if not self._file.is_file():
            return range(size)
        added = self._backend.get_added_tokens_decoder()
        return [i for i in range(min(size, self._backend.get_vocab_size())) if i not in added]

    def special_ids(self) -> set[int]:
        """Returns the ids that decoding leaves out."""
        return {i for i, token in self._backend.get_added_tokens_decoder().items() if token.special}

    def tokens(self) -> dict[str, int] | None:
        """Returns the id of each token, or None if the model has no tokenizer."""
        return dict(self._backend.get_vocab()) if self._file.is_file() else None

    @property
    def has_template(self) -> bool:
        """Whether the model has a chat template."""
        return self._template is not None

    def encode(
        self, text: str, *, special_tokens: bool = True, after: str | None = None
    ) -> list[int]:
        """Returns the ids of a text, or of the pair in which it comes `after` another."""
        texts = (text,) if after is None else (after, text)
        return list(self._backend.encode(*texts, add_special_tokens=special_tokens).ids)

    def beginning(self, text: str, tokens: int) -> str:
        """Returns the part of a text that its first so many tokens cover."""
        return text[: self._backend.encode(text, add_special_tokens=False).offsets[:tokens][-1][1]]

    def decode(self, ids: Sequence[int], *, special_tokens: bool = False) -> str:
        return str(self._backend.decode(list(ids), skip_special_tokens=not special_tokens))

    def encode_chat(
        self,
        messages: Sequence[tuple[str, str] | dict[str, Any]],
        *,
        template: bool,
        today: date = _FIXED_DATE,
        tools: list[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """Returns a conversation's ids. Raises ChatRejected if the template refuses it."""
        turns = [m if isinstance(m, dict) else {"role": m[0], "content": m[1]} for m in messages]
        if not template or self._template is None:
            return self.encode("\n".join(turn["content"] for turn in turns))
        try:
            text = self._template.render(
                {"add_generation_prompt": True, "documents": None, **(variables or {})},
                messages=turns,
                tools=tools,
                strftime_now=today.strftime,
                **self._named_tokens,
            )
        except (TemplateError, TypeError) as error:
            raise ChatRejected from error
        return self.encode(text, special_tokens=False)  # the template has written them

    @cached_property
    def _backend(self) -> Any:
        try:
            backend = tokenizers.Tokenizer.from_file(str(self._file))
        except Exception as error:  # tokenizers raises the bare class
            raise ModelUnfit(
                f"the model {self._checkpoint.name} has no readable tokenizer.json "
                f"({one_line(error)}); add one, or use --dataset random."
            ) from error
        backend.no_truncation()
        backend.no_padding()
        return backend

    @cached_property
    def _named_tokens(self) -> dict[str, str]:
        named = read_json(self._checkpoint.folder / "special_tokens_map.json") | self._config
        return {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in named.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    @cached_property
    def template_source(self) -> str | None:
        """The text of the model's chat template, if it has one."""
        file = self._checkpoint.folder / "chat_template.jinja"
        source = file.read_text("utf-8") if file.is_file() else self._config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        return source or None

    @cached_property
    def _template(self) -> Template | None:
        if not (source := self.template_source):
            return None
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.globals.update(raise_exception=_reject)
        jinja.filters["tojson"] = lambda value, **how: json.dumps(
            value, **{"ensure_ascii": False, **how}
        )
        try:
            return jinja.from_string(_without_generation_tags(source))
        except TemplateError as error:
            raise ModelUnfit(
                f"the chat template of {self._checkpoint.name} cannot be read "
                f"({one_line(error)}); pass --set workload.chat_template=false."
            ) from error


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)


def _without_generation_tags(source: str) -> str:
    # They only mark the assistant's words for training, so a block that always renders will do.
    source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
    return re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", source)


UNFINISHED = "\ufffd"  # what the first bytes of a character decode to


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.size = checkpoint.vocab_size
        self.tokenizer = Tokenizer(checkpoint)
        self.has_text = (checkpoint.folder / "tokenizer.json").is_file()
        self.eos_ids: set[int] = set()
        for name in ("config.json", "generation_config.json"):
            ids = read_json(checkpoint.folder / name).get("eos_token_id")
            self.eos_ids.update([ids] if isinstance(ids, int) else ids or ())

    def continuation(self, prompt: Sequence[int], output: Sequence[int]) -> str:
        """Returns the output's text as it follows the prompt, without special tokens."""
        old, new = (self.tokenizer.decode([*prompt[-8:], *more]) for more in ((), output))
        return new.removeprefix(commonprefix([old, new]))  # noqa: RUF071

    def show(self, ids: Sequence[int]) -> str:
        """Returns tokens as quoted text, or as ids if the model has no tokenizer."""
        return repr(self.tokenizer.decode(ids, special_tokens=True)) if self.has_text else str(ids)
