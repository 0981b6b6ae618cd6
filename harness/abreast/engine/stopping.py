"""When a sequence ends, and its text."""

from functools import cached_property
from os.path import commonprefix
from pathlib import Path

from tokenizers import Tokenizer

from abreast.engine.config import Refused
from abreast.engine.sequence import Draw, Sequence

_UNFINISHED = "\ufffd"  # what the first bytes of a character decode to


class Stopper:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "tokenizer.json"
        self.has_text = self._file.is_file()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if not self.has_text:
            raise Refused("the model has no tokenizer.json, which text needs; add one")
        return Tokenizer.from_file(str(self._file))

    def append(self, seq: Sequence, draw: Draw) -> None:
        """Adds a token, and ends the sequence if it should. That token stays in its ids."""
        seq.append(draw)
        if draw.token in seq.stop_ids or (seq.params.stop and self.meets_stop_string(seq)):
            seq.finish_reason = "stop"
        elif seq.output_len >= seq.params.max_tokens:
            seq.finish_reason = "length"

    def meets_stop_string(self, seq: Sequence) -> bool:
        """Cuts the text before the stop string that is completed first."""
        old, seq.text = seq.text, self._decode(seq, seq.output).rstrip(_UNFINISHED)
        found = [
            (start + len(stop), order, start)
            for order, stop in enumerate(seq.params.stop)
            if (start := seq.text.find(stop, max(0, len(old) - len(stop) + 1))) >= 0
        ]
        if not found or seq.output_len <= seq.params.min_tokens:
            return False
        seq.text = seq.text[: min(found)[2]]
        return True

    def text(self, seq: Sequence) -> str:
        """Returns a finished sequence's text, without what stopped it."""
        if seq.tokens[-1] in seq.stop_ids:
            return self._decode(seq, seq.output[:-1])
        return seq.text if seq.finish_reason == "stop" else self._decode(seq, seq.output)

    def _decode(self, seq: Sequence, output: list[int]) -> str:
        # After the prompt's end, since SentencePiece drops the space that starts a text.
        before = seq.tokens[max(0, seq.prompt_len - 4) : seq.prompt_len]
        old, new = self.tokenizer.decode(before), str(self.tokenizer.decode(before + output))
        return new.removeprefix(commonprefix([old, new]))  # noqa: RUF071
