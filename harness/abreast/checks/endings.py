"""Where an output must end, and whether its text is that of its ids."""

import math
from collections.abc import Iterator

from abreast.checks.distribution import stop_ids
from abreast.checks.outcome import Violation
from abreast.model.tokenizer import UNFINISHED, Vocabulary
from abreast.results.findings import Answer, Probe


def ending(probe: Probe, answer: Answer, vocabulary: Vocabulary) -> Iterator[Violation]:
    ids, stops = answer.token_ids, stop_ids(probe, vocabulary.eos_ids)
    if len(ids) > probe.max_tokens:
        problem = f"it has {len(ids)} tokens, with max_tokens={probe.max_tokens}"
        yield Violation("ending", problem, probe.max_tokens)
    due = next((place + 1 for place, token in enumerate(ids) if token in stops), None)
    cause = "a stop token"
    if due and due <= probe.min_tokens:
        yield Violation("ending", f"{cause} came within min_tokens={probe.min_tokens}", due - 1)
    if (by_string := _stop_string_at(probe, ids, vocabulary)) and by_string < (due or math.inf):
        due, cause = by_string, "a stop string"
    if due and due < len(ids):
        yield Violation("ending", f"it went on for {len(ids) - due} token(s) after {cause}", due)
    if not due and len(ids) < probe.max_tokens:
        early = f"it ended after {len(ids)} of {probe.max_tokens} tokens"
        if _completes_prompts_stop(probe, ids, vocabulary):
            yield Violation("stop-in-prompt", f"{early}, at a stop string that began in the prompt")
        else:
            yield Violation("ending", f"{early}, with no cause")
    reason = "stop" if due else "length"
    if answer.finish_reason not in (None, reason) and due != probe.max_tokens:
        yield Violation("ending", f"its finish reason is {answer.finish_reason!r}, not {reason!r}")


def _stop_string_at(probe: Probe, ids: list[int], vocabulary: Vocabulary) -> int | None:
    """The number of tokens that first completes one, `min_tokens` aside."""
    old = ""
    for count in range(1, len(ids) + 1) if probe.stop else ():
        text = vocabulary.continuation(probe.prompt, ids[:count]).rstrip(UNFINISHED)
        new = any(stop in text[max(0, len(old) - len(stop) + 1) :] for stop in probe.stop)
        if new and count > probe.min_tokens:
            return count
        old = text
    return None


def _completes_prompts_stop(probe: Probe, ids: list[int], vocabulary: Vocabulary) -> bool:
    """Does the last token complete a stop string, if the prompt is searched too?"""
    if not (probe.stop and ids):
        return False
    old, new = (vocabulary.tokenizer.decode([*probe.prompt, *part]) for part in (ids[:-1], ids))
    return any(stop in new[max(0, len(old) - len(stop) + 1) :] for stop in probe.stop)


def text_agrees(probe: Probe, answer: Answer, vocabulary: Vocabulary) -> Iterator[Violation]:
    ids, text = answer.token_ids, answer.text
    if text is None or not ids or not vocabulary.has_text or max(ids) >= vocabulary.size:
        return
    if vocabulary.tokenizer.decode(probe.prompt[-1:]).endswith(UNFINISHED):
        return  # the prompt ends inside a character, and engines differ on whose it is
    whole = vocabulary.continuation(
        probe.prompt, ids[: -1 if ids[-1] in stop_ids(probe, vocabulary.eos_ids) else None]
    )
    if _stop_string_at(probe, ids, vocabulary):
        cut = whole.startswith(text) and whole[len(text) :].startswith(probe.stop)
        right = cut and (probe.min_tokens > 0 or not any(stop in text for stop in probe.stop))
    elif whole.endswith(UNFINISHED):  # an engine may hold back the tokens of half a character
        right = whole.startswith(text.rstrip(UNFINISHED))
    else:
        right = whole.removeprefix(" ") == text.removeprefix(" ")
    if not right:
        yield Violation("text", f"its text ends {text[-40:]!r}, and its ids end {whole[-40:]!r}")
