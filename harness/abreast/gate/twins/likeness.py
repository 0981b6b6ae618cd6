"""Which architectures are likeliest to run some code, by the rare words that they share with it."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from abreast.model.twins.checkpoints import class_in_transformers
from abreast.plan.architectures import Architecture

_IDENTIFIER = re.compile(r"[A-Za-z_]\w{2,}")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_REMARKS = re.compile(r'""".*?"""|#[^\n]*', re.S)
_OF_A_PIECE = 0.5  # against a whole identifier
_UNJUDGEABLE = 0.4  # the weight of an architecture that transformers lacks


class Likeness:
    """An index of the words in each architecture's own source."""

    def __init__(self, root: Path, architectures: Mapping[str, Architecture]) -> None:
        """`root` is the folder that holds the engine's package."""
        self._architectures = architectures
        sources = {each.source for each in architectures.values()}
        self._words = {source: set(_words(_code(root / source))) for source in sources}
        self._spread = Counter(word for words in self._words.values() for word in words)
        self._usual = median([len(words) for words in self._words.values()] or [1]) or 1

    def ranked(self, code: str) -> list[str]:
        """Returns one architecture of each source that shares a word with it, the likest first."""
        wanted, count = _words(code), len(self._words)
        rarity = {
            w: n * math.log(count / self._spread[w]) for w, n in wanted.items() if self._spread[w]
        }
        best: dict[str, tuple[float, str]] = {}
        for name, (source, _) in self._architectures.items():
            words = self._words[source]
            # A long file has more of any words.
            score = sum(rarity[w] for w in rarity.keys() & words) / (1 + len(words) / self._usual)
            score *= 1 if class_in_transformers(name) else _UNJUDGEABLE
            if score > best.get(source, (0, ""))[0]:
                best[source] = score, name
        return [name for _, name in sorted(best.values(), reverse=True)]


def _code(source: Path) -> str:
    files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
    texts = (file.read_text("utf-8", "replace") for file in files if file.is_file())
    return _REMARKS.sub("", "\n".join(texts))


def _words(code: str) -> dict[str, float]:
    names = set(_IDENTIFIER.findall(code))
    pieces = {piece.lower() for name in names for piece in _PIECE.findall(name) if piece[2:]}
    return dict.fromkeys(pieces, _OF_A_PIECE) | {f"={name}": 1 for name in names}
