"""A server's answer in the detail that checks need, which starts with its token ids."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers

from ..engine import Completion, Request, Unsupported
from .reply import Reply, Sample

_UNFINISHED = "\ufffd"


class Tokens:
    """The model's tokenizer, if it has one here."""

    def __init__(self, folder: str) -> None:
        file = Path(folder, "tokenizer.json")
        self._tokenizer = tokenizers.Tokenizer.from_file(str(file)) if file.is_file() else None
        self.count = self._count if self._tokenizer else None

    def text(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids)) if self._tokenizer else " ".join(map(str, ids))

    def id_of(self, name: object) -> int | None:
        if isinstance(name, str) and name.startswith("token_id:"):
            return int(name.partition(":")[2])
        ids = self._ids_by_text.get(name, ()) if isinstance(name, str) else ()
        return ids[0] if len(ids) == 1 else None

    def of_pieces(self, pieces: list[str], total: int) -> list[int]:
        """Returns an output's ids if each chunk is the text of one token alone, or else none."""
        ids = [token for token in map(self.id_of, pieces) if token is not None]
        return ids if len(ids) == len(pieces) == total else []

    def is_whole(self, token: int) -> bool:
        """Returns whether a token is made of whole characters."""
        return _UNFINISHED not in self.text([token])

    def encode(self, text: str) -> list[int]:
        return (
            list(self._tokenizer.encode(text, add_special_tokens=False).ids)
            if self._tokenizer
            else []
        )

    def _count(self, text: str) -> int:
        return len(self.encode(text))

    @cached_property
    def _ids_by_text(self) -> dict[str, list[int]]:
        table = defaultdict(list)
        if tokenizer := self._tokenizer:
            # After another token, since some tokenizers drop the space that starts a text.
            first = tokenizer.encode("a", add_special_tokens=False).ids
            pairs = [[*first, token] for token in range(tokenizer.get_vocab_size())]
            for token, text in enumerate(tokenizer.decode_batch(pairs, skip_special_tokens=False)):
                table[text[1:]].append(token)
        return table


_Place = tuple[int | None, float | None, list[tuple[int | None, float]]]


def completion(sample: Sample, total: int, request: Request, tokens: Tokens) -> Completion:
    """Returns a sample in a check's detail. Raises Unsupported if its ids are not known."""
    places = [place for given in sample.logprobs for place in _places(given, tokens)]
    named = [token for token, _, _ in places] or [tokens.id_of(text) for text in sample.pieces]
    ids = sample.token_ids or [token for token in named if token is not None]
    if len(ids) != total:
        raise Unsupported(
            f"the server does not say which tokens it gave ({len(ids)} of {total} named)"
        )
    found = Completion(
        token_ids=ids, text="".join(sample.pieces), finish_reason=sample.finish_reason
    )
    if request.logprobs is not None:
        tops = [[(t, value) for t, value in top if t is not None] for _, _, top in places]
        if not places or any(len(a) < len(b[2]) for a, b in zip(tops, places, strict=True)):
            raise Unsupported("the server gives no log-probabilities by token id")
        found |= {"logprobs": [value for _, value, _ in places], "top_logprobs": tops}
    if request.prompt_logprobs:
        given = (sample.prompt_logprobs or [])[1:]
        lists = [{int(token): v["logprob"] for token, v in each.items()} for each in given]
        own = [each.get(token) for each, token in zip(lists, request.prompt[1:], strict=False)]
        found |= {"prompt_logprobs": own, "prompt_top_logprobs": [[*e.items()] for e in lists]}
    return found


def of_chat(reply: Reply) -> Completion:
    """Returns what a conversation became. Raises Unsupported if the server does not tell."""
    if reply.prompt_token_ids:
        return Completion(token_ids=[], prompt_token_ids=list(map(int, reply.prompt_token_ids)))
    if not isinstance(count := reply.usage.get("prompt_tokens"), int):
        raise Unsupported("the server gives neither a prompt's tokens nor their number")
    return Completion(token_ids=[], prompt_tokens=count)


def _places(given: dict[str, Any], tokens: Tokens) -> Iterator[_Place]:
    """Of either layout: chat's, which llama.cpp uses throughout, or that of completions."""

    def id_of(entry: dict[str, Any]) -> int | None:
        return int(entry["id"]) if "id" in entry else tokens.id_of(entry.get("token"))

    for entry in given.get("content") or ():
        top = [(id_of(other), other["logprob"]) for other in entry.get("top_logprobs") or ()]
        yield id_of(entry), entry.get("logprob"), top
    columns = (given.get(name) or () for name in ("tokens", "token_logprobs", "top_logprobs"))
    for name, value, others in zip(*columns, strict=False):
        yield tokens.id_of(name), value, [(tokens.id_of(k), v) for k, v in (others or {}).items()]
