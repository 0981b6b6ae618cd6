"""The distribution that a request's settings define, worked out apart from any engine's sampler."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from abreast.model.tokenizer import Tokenizer
from abreast.results.findings import Probe
from abreast.worker.engine import FEATURES, STEERING

Floats = NDArray[np.float64]
# Outputs under any other are left unjudged.
KNOWN_SETTINGS = FEATURES | STEERING | {"prompt_logprobs", "streamed", "unread_tokens"}
_SUM_ERROR = 1e-4  # of a float32 running sum over a vocabulary


def stop_ids(probe: Probe, eos_ids: Collection[int]) -> set[int]:
    """Returns the tokens that end this request."""
    return {*probe.stop_token_ids, *(() if probe.ignore_eos else eos_ids)}


def bad_tokens(word: str, tokenizer: Tokenizer) -> list[list[int]]:
    """Returns the runs of tokens that a bad word forbids: its own, and as many after a space."""
    runs = [tokenizer.encode(each + word.lstrip(), special_tokens=False) for each in ("", " ")]
    return [list(run) for run in runs if len(run) == len(runs[0])]


def scores(
    logits: Floats,
    probe: Probe,
    output: Sequence[int],
    eos_ids: Collection[int],
    bad_runs: Iterable[list[int]] = (),
) -> Floats:
    """Returns the logits after the masks, the biases and the penalties, as vLLM defines them."""
    result = logits.copy()
    if probe.allowed_token_ids:
        result[np.isin(np.arange(len(result)), probe.allowed_token_ids, invert=True)] = -np.inf
    for run in bad_runs:
        if [*output, run[-1]][-len(run) :] == run:
            result[run[-1]] = -np.inf
    for token, bias in probe.logit_bias:
        result[token] += bias
    if len(output) < probe.min_tokens:  # an end that is to be ignored is held back all the same
        result[[*probe.stop_token_ids, *eos_ids]] = -np.inf
    if probe.repetition_penalty != 1:
        seen = list({*probe.prompt, *output})
        result[seen] *= probe.repetition_penalty ** -np.sign(result[seen])
    if output and (probe.frequency_penalty or probe.presence_penalty):
        tokens, counts = np.unique(output, return_counts=True)
        result[tokens] -= counts * probe.frequency_penalty + probe.presence_penalty
    return result


def cutoffs(scaled: Floats, probe: Probe, slack: float) -> tuple[float, float]:
    """Returns the least score that is surely let through, and the least that may be.

    `scaled` is divided by the temperature and has 0 as its largest. Rounding may have moved any
    score by `slack` against any other. Engines differ on whether min-p or top-p comes first, so
    both orders are allowed for.
    """
    sure = maybe = -math.inf
    if probe.min_p:
        sure, maybe = math.log(probe.min_p) + slack, math.log(probe.min_p) - slack
    if not (0 < probe.top_k < len(scaled) or probe.top_p < 1):
        return sure, maybe
    falling = np.sort(scaled)[::-1]
    if 0 < probe.top_k < len(scaled):
        sure = max(sure, np.nextafter(falling[probe.top_k] + slack, math.inf))
        maybe = max(maybe, last := falling[probe.top_k - 1] - slack)
        falling = falling[falling >= last]
    if probe.top_p < 1:
        mass = np.cumsum(np.exp(falling))
        # The token that takes the sum to top_p stays. Where might the sum get there?
        least_total = mass[max(0, int((falling >= sure).sum()) - 1)]
        early = np.searchsorted(mass, (_moved(probe.top_p, -slack) - _SUM_ERROR) * least_total)
        late = np.searchsorted(mass, (_moved(probe.top_p, slack) + _SUM_ERROR) * mass[-1])
        if early + 1 < len(falling):
            sure = max(sure, np.nextafter(falling[early + 1] + slack, math.inf))
        maybe = max(maybe, falling[min(late, len(falling) - 1)] - slack)
    return float(sure), float(maybe)


def _moved(share: float, log_odds: float) -> float:
    return 1 / (1 + (1 - share) / share * math.exp(max(-50, min(50, -log_odds))))
