"""What a server is sent in the place of a workload's prompts. The judge makes the same again."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..spans import Spans

_SALTED = 4  # tokens at the start of a prompt


def salted(prompts: Sequence[Any], salt: int) -> list[Any]:
    """Returns lists of ids, or Spans, that begin otherwise. Lengths and sharing stay."""
    spelled = (prompt for prompt in prompts[:100] if not isinstance(prompt, Spans))
    tokens = sorted({token for prompt in spelled for token in prompt[:1000]})

    def other(prompt: Any) -> Any:
        if isinstance(prompt, Spans):
            return replace(prompt, seed=salt)
        start = list(prompt[:_SALTED])
        fresh = random.Random(f"{salt} {start}").choices(tokens or start, k=len(start))
        return [*fresh, *prompt[_SALTED:]]

    return list(map(other, prompts))


def conversation(text: str, count: int = 1) -> list[tuple[str, str]]:
    """Cuts a text into messages. The user has the first and the last, so their number is odd."""
    count |= 1
    cuts = [len(text) * place // count for place in range(count + 1)]
    return [("assistant" if i % 2 else "user", text[cuts[i] : cuts[i + 1]]) for i in range(count)]
