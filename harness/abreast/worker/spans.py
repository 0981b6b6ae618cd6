"""A prompt of random tokens that takes no memory until it is sent. Traces' prompts are so."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_POOL = 2**18  # tokens, of which every strand is a rotation
_STRIDE = 162_013  # it is odd, so that as many strands as the pool has tokens all differ


@dataclass(frozen=True, slots=True)
class Spans:
    """A strand is an endless random text. Each part of the prompt is that part of some strand.

    Two prompts thus share their tokens wherever they are on the same strand.
    """

    parts: tuple[tuple[int, int], ...]  # where each one ends, and its strand
    ids: tuple[int, int]  # the range of the tokens
    seed: int

    @classmethod
    def of(cls, sent: Mapping[str, Any]) -> "Spans":
        """Makes one of its fields as JSON has them."""
        (low, high), parts = sent["ids"], sent["parts"]
        return cls(tuple((end, strand) for end, strand in parts), (low, high), sent["seed"])

    def __len__(self) -> int:
        return self.parts[-1][0]

    def __iter__(self) -> Iterator[int]:
        return iter(self.tolist())

    def __getitem__(self, index: Any) -> Any:
        return self.tolist()[index]

    def tolist(self) -> list[int]:
        """Returns its tokens."""
        pool, tokens = _pool(self.ids, self.seed), list[int]()
        for end, strand in self.parts:
            while (left := end - len(tokens)) > 0:
                start = (len(tokens) + strand * _STRIDE) % _POOL
                tokens += pool[start : start + left]
        return tokens

    def tobytes(self) -> bytes:
        """Returns a key that is the same for the same prompt, as an array's is."""
        return repr(self).encode()


@lru_cache(maxsize=2)
def _pool(ids: tuple[int, int], seed: int) -> list[int]:
    return random.Random(f"spans {seed}").choices(list(range(*ids)), k=_POOL)
