"""What checks need to know of a model's tokens: their text, and which ones end a sequence."""

from collections.abc import Sequence

from abreast.model.checkpoint import Checkpoint, read_json
from abreast.model.tokenizer import Tokenizer

UNFINISHED = "\ufffd"  # what the first bytes of a character decode to


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.size = checkpoint.vocab_size
        self.tokenizer = Tokenizer(checkpoint)
        self.has_text = (checkpoint.folder / "tokenizer.json").is_file()
        self.eos_ids: set[int] = set()
        for name in ("config.json", "generation_config.json"):
            ids = read_json(checkpoint.folder / name).get("eos_token_id")
            self.eos_ids.update([ids] if isinstance(ids, int) else ids or ())

    def continuation(self, prompt: Sequence[int], output: Sequence[int]) -> str:
        """The output's text as it follows the prompt, without special tokens."""
        before = self.tokenizer.decode(prompt[-8:]).rstrip(UNFINISHED)
        return self.tokenizer.decode([*prompt[-8:], *output])[len(before) :]

    def show(self, ids: Sequence[int]) -> str:
        return repr(self.tokenizer.decode(ids, special_tokens=True)) if self.has_text else str(ids)
