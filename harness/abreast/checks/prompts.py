"""Seeded prompts for probes: stretches of the shipped chat set, or else random ids."""

import random
from functools import cache

from abreast.model.tokenizer import Vocabulary
from abreast.results.findings import Probe
from abreast.system.paths import shipped_datasets
from abreast.workload.dataset import Dataset

_STRETCH = 256


class Prompts:
    """Each check has its own, so that it asks the same when it runs alone."""

    def __init__(self, vocabulary: Vocabulary, seed: int, purpose: str) -> None:
        self._random = random.Random(f"{purpose} {seed}")
        if vocabulary.has_text:
            self._tokens = _chat(vocabulary)
        else:
            self._tokens = tuple(self._random.choices(range(vocabulary.size), k=4096))

    def text(self, length: int) -> tuple[int, ...]:
        """Returns a random stretch of tokens."""
        start = self._random.randrange(len(self._tokens) - length)
        return self._tokens[start : start + length]

    def long_text(self, length: int) -> tuple[int, ...]:
        """Returns stretches end to end, for a length that no one stretch may have."""
        stretches = (self.text(_STRETCH) for _ in range(length // _STRETCH + 1))
        return tuple(token for stretch in stretches for token in stretch)[:length]

    def probe(self, prompt: int | tuple[int, ...], max_tokens: int, **settings: object) -> Probe:
        """Returns a probe with a new seed. `prompt` is a length, or the tokens."""
        ids = self.text(prompt) if isinstance(prompt, int) else prompt
        seed = self._random.getrandbits(31)
        return Probe(prompt=ids, max_tokens=max_tokens, seed=seed).but(**settings)


@cache
def _chat(vocabulary: Vocabulary) -> tuple[int, ...]:
    rows = (prompt.content for _, prompt in Dataset(shipped_datasets()["chat"]).prompts())
    texts = (row if isinstance(row, str) else row[-1][1] for row in rows)
    # ASCII, so that no stretch ends inside a character.
    joined = "\n".join(text for text in texts if text.isascii())
    return tuple(vocabulary.tokenizer.encode(joined, special_tokens=False))
