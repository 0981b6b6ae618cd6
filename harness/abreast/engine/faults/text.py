"""Faults in turning ids into text, and a conversation into ids."""

from typing import Any

from abreast.engine import chat
from abreast.engine.faults.planting import Patches, fault
from abreast.engine.sequence import Sequence
from abreast.engine.stopping import Stopper


@fault("text")
def tokens_decoded_alone() -> Patches:
    def decode(_: Any, stopper: Stopper, seq: Sequence, output: list[int]) -> str:
        return "".join(stopper.tokenizer.decode([token]) for token in output)

    yield Stopper, "_decode", decode


@fault("text")
def special_tokens_in_text() -> Patches:
    def decode(_: Any, stopper: Stopper, seq: Sequence, output: list[int]) -> str:
        return str(stopper.tokenizer.decode(output, skip_special_tokens=False))

    yield Stopper, "_decode", decode


@fault("text")
def prompt_echoed_after_half_a_character() -> Patches:
    def decode(real: Any, stopper: Stopper, seq: Sequence, output: list[int]) -> str:
        prompt = seq.tokens[: seq.prompt_len]
        if stopper.tokenizer.decode(prompt).endswith("\ufffd"):
            return str(stopper.tokenizer.decode(prompt + output))
        return str(real(stopper, seq, output))

    yield Stopper, "_decode", decode


@fault("text")
def start_token_doubled() -> Patches:
    yield chat, "prompt_of", lambda real, *given: real(*given)[:1] + real(*given)


@fault("text")
def messages_stripped() -> Patches:
    def prompt(real: Any, folder: Any, messages: Any) -> Any:
        return real(folder, [(role, content.strip()) for role, content in messages])

    yield chat, "prompt_of", prompt
