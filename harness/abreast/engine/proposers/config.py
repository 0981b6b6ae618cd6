"""`speculative_config`, and the proposer that it makes."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, model_validator
from tokenizers import Tokenizer

from abreast.engine.proposers.draft import Proposer
from abreast.engine.proposers.lookahead import LookaheadProposer
from abreast.engine.proposers.ngram import NgramProposer

Size = Annotated[int, Field(ge=1, le=256)]
_OWN = {
    "ngram": {"prompt_lookup_min", "prompt_lookup_max"},
    "lookahead": {
        "decoding_length",
        "branch_length",
        "decoding_mode",
        "stop_words",
        "max_trie_nodes",
    },
}


class SpeculativeConfig(BaseModel, extra="forbid", frozen=True, strict=True):
    method: Literal["ngram", "lookahead"]
    num_speculative_tokens: Size | None = None
    prompt_lookup_min: Annotated[int, Field(ge=1)] | None = None
    prompt_lookup_max: Annotated[int, Field(ge=1)] | None = None
    decoding_length: Size = 63
    branch_length: Size = 12
    decoding_mode: Literal["hier", "par", "one"] = "hier"
    stop_words: list[str | int] = [",", ".", " ", "\n", " the", " a", " of", " and", " to"]
    max_trie_nodes: Annotated[int, Field(ge=100)] = 200_000

    @model_validator(mode="after")
    def _fits_its_method(self) -> "SpeculativeConfig":
        for method, names in _OWN.items():
            if method != self.method and (stray := names & self.model_fields_set):
                raise ValueError(f"has {min(stray)}, which belongs to method={method}; remove it")
        if self._ngram_sizes()[0] > self._ngram_sizes()[1]:
            raise ValueError("has prompt_lookup_min over prompt_lookup_max; swap them")
        return self

    def _ngram_sizes(self) -> tuple[int, int]:
        """As in vLLM, either one stands for both."""
        shortest, longest = self.prompt_lookup_min, self.prompt_lookup_max
        return shortest or longest or 5, longest or shortest or 5

    def proposer(self, folder: Path, eos_ids: frozenset[int]) -> Proposer:
        if self.method == "ngram":
            return NgramProposer(*self._ngram_sizes(), self.num_speculative_tokens or 5)
        return LookaheadProposer(
            self.num_speculative_tokens or self.decoding_length,
            self.branch_length,
            self.decoding_mode,
            self.max_trie_nodes,
            self._stop_ids(folder / "tokenizer.json"),
            eos_ids,
        )

    def _stop_ids(self, file: Path) -> frozenset[int]:
        """A word counts if it is one token."""
        ids = {word for word in self.stop_words if isinstance(word, int)}
        if file.is_file():
            words = [word for word in self.stop_words if isinstance(word, str)]
            codes = Tokenizer.from_file(str(file)).encode_batch(words, add_special_tokens=False)
            ids |= {code.ids[0] for code in codes if len(code.ids) == 1}
        return frozenset(ids)
