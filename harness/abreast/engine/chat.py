"""A conversation as a prompt, by the model's own template."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from abreast.engine.config import Refused


def prompt_of(folder: Path, messages: Sequence[Sequence[str]]) -> list[int]:
    """Returns the ids of (role, content) pairs, up to where the assistant answers."""
    tokenizer = _tokenizer(folder)
    if not tokenizer.chat_template:
        raise Refused("the model has no chat template; send token ids")
    turns = [{"role": role, "content": content} for role, content in messages]
    text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    return list(tokenizer.encode(text, add_special_tokens=False))  # the template has written them


@cache
def _tokenizer(folder: Path) -> Any:
    import transformers  # which takes seconds, and which nothing else here needs

    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)
