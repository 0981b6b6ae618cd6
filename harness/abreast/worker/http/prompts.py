"""What a server is sent in the place of a workload's prompts. The judge makes the same again."""

import random
from collections.abc import Sequence

_SALTED = 4  # tokens at the start of a prompt


def salted(prompts: Sequence[Sequence[int]], salt: int) -> list[list[int]]:
    """Returns prompts that begin otherwise. Lengths stay, and so does what they share."""
    tokens = sorted({token for prompt in prompts[:100] for token in prompt[:1000]})
    starts = (list(prompt[:_SALTED]) for prompt in prompts)
    fresh = (random.Random(f"{salt} {start}").choices(tokens, k=len(start)) for start in starts)
    return [[*start, *prompt[_SALTED:]] for prompt, start in zip(prompts, fresh, strict=True)]


def conversation(text: str, count: int = 1) -> list[tuple[str, str]]:
    """Cuts a text into messages. The user has the first and the last, so their number is odd."""
    count |= 1
    cuts = [len(text) * place // count for place in range(count + 1)]
    return [("assistant" if i % 2 else "user", text[cuts[i] : cuts[i + 1]]) for i in range(count)]
