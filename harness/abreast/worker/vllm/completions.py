"""vLLM's outputs for one request, as they came, in the detail that checks need."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from ..engine import Completion


def completions_of(request_id: int, outputs: Sequence[Any]) -> Iterator[Completion]:
    """Yields a completion for each time that a sample was said to have finished."""
    deltas = [delta for output in outputs for delta in output.outputs]
    for last in (delta for delta in deltas if delta.finish_reason):
        own = [delta for delta in deltas if delta.index == last.index]
        ids = [token for delta in own for token in delta.token_ids]
        done = Completion(
            id=request_id + last.index,
            token_ids=ids,
            text="".join(delta.text for delta in own),
            finish_reason=own[-1].finish_reason,
        )
        done["prompt_tokens"] = len(outputs[0].prompt_token_ids)
        if places := [place for delta in own for place in delta.logprobs or ()]:
            done["logprobs"], done["top_logprobs"] = _logprobs(places, ids)
            done["cumulative_logprob"] = own[-1].cumulative_logprob
        if places := [place for output in outputs for place in output.prompt_logprobs or ()]:
            prompt = outputs[0].prompt_token_ids
            done["prompt_logprobs"], done["prompt_top_logprobs"] = _logprobs(places[1:], prompt[1:])
        yield done


def _logprobs(
    places: Sequence[Any], ids: Sequence[int]
) -> tuple[list[float | None], list[list[tuple[int, float]]]]:
    """One for each place that vLLM gave, so that a count that differs from the ids' shows."""
    tokens = chain(ids, repeat(-1))
    chosen = [place.get(token) for place, token in zip(places, tokens, strict=False)]
    tops = [[(token, entry.logprob) for token, entry in place.items()] for place in places]
    return [entry.logprob if entry else None for entry in chosen], tops
