"""Random English words, for a request that has to be sent as text."""

import random
import re
from functools import cache

from abreast.model.tokenizer import Tokenizer
from abreast.system.paths import shipped_datasets
from abreast.workload.dataset import Dataset


def words(generator: random.Random, tokenizer: Tokenizer, tokens: int) -> str:
    """Returns random words of so many tokens, and of one at least."""
    tokens = max(1, tokens)
    return tokenizer.beginning(" ".join(generator.choices(_words(), k=tokens)), tokens).strip()


@cache
def _words() -> list[str]:
    rows = (prompt.content for _, prompt in Dataset(shipped_datasets()["chat"]).prompts())
    text = " ".join(row if isinstance(row, str) else row[-1][1] for row in rows)
    return sorted(set(re.findall(r"\b[A-Za-z]{2,10}\b", text)))
