"""Prompt log-probabilities from llama.cpp, which gives none: each prefix is asked for its next."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..engine import Completion, Request, Unsupported
from .address import Address, excerpt
from .completions import Tokens

_AT_ONCE = 4  # texts
_SURE = 1000  # as a bias; the log-probabilities are those of the logits before it


def score_by_decoding(
    address: Address,
    requests: Sequence[Request],
    tokens: Tokens,
    timeout_s: float,
    progress: Callable[[int], None],
) -> list[Completion]:
    """Returns the scores of each prompt, and no output. Raises Unsupported."""
    slots = address.facts("/props").get("total_slots", 1)  # with fewer, the texts evict each other
    completions = []
    with ThreadPoolExecutor(min(slots, _AT_ONCE)) as threads:
        for done in threads.map(partial(_scored, address, tokens, timeout_s), requests):
            completions.append(done)
            progress(0)
    return completions


def _scored(address: Address, tokens: Tokens, timeout_s: float, request: Request) -> Completion:
    own: list[float | None] = []
    tops = []
    for place, token in enumerate(request.prompt[1:], 1):
        # It reports nothing on a token that is only part of a character, so another is drawn.
        drawn = token if tokens.is_whole(token) else next(filter(tokens.is_whole, request.prompt))
        body = {"prompt": request.prompt[:place], "logit_bias": [[drawn, _SURE]], "n_predict": 1}
        body |= {"n_probs": request.prompt_logprobs, "temperature": 0, "ignore_eos": False}
        status, answer = address.fetch("/completion", body, timeout_s)
        try:
            [entry] = json.loads(answer)["completion_probabilities"]
            top = {each["id"]: each["logprob"] for each in entry["top_logprobs"]}
        except (ValueError, LookupError, TypeError):
            print(
                f"HTTP {status}, to a request for scores:", excerpt(answer.decode(errors="replace"))
            )
            raise Unsupported(f"the server scores no prompt (HTTP {status}; see the log)") from None
        own.append(entry["logprob"] if drawn == token else top.get(token, min(top.values())))
        tops.append(list(top.items()))
    return Completion(id=request.id, token_ids=[], prompt_logprobs=own, prompt_top_logprobs=tops)
