"""The requests that check logit bias, allowed tokens and bad words.

An engine keeps these settings in tables by row. So plain requests stand between the steered ones,
and all end at different steps, which moves rows and frees them for others.
"""

import random
from collections.abc import Iterator
from itertools import chain, cycle
from typing import Any

from abreast.checks.distribution import bad_tokens
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import Unsupported
from abreast.results.findings import Probe

_LENGTHS = (7, 20, 12, 24, 4, 16)
# A penalty and a temperature show whether the steps come in the right order.
_KINDS: list[dict[str, Any]] = [
    {},
    {"repetition_penalty": 1.6},
    {"temperature": 0.4, "top_k": 2},
    {"frequency_penalty": 0.7},
]
_ALPHABET = 4  # tokens, of which three bad words leave one


def logit_bias(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests whose biases are on common tokens, and large enough to change the choice."""
    prompts = engine.prompts("logit bias")
    draw = random.Random(prompts.probe(1, 1).seed)

    def biases(count: int, spread: float) -> tuple[tuple[int, float], ...]:
        tokens = sorted(set(prompts.text(count)))
        return tuple((token, round(draw.uniform(-spread, spread), 2)) for token in tokens)

    sizes = ((400, 2), (400, 6), (3, 12))
    settings = [{"logit_bias": biases(*size), **kind} for size in sizes for kind in _KINDS]
    return _among_plain_ones(engine, [prompts.probe(10, 1, **each) for each in settings])


def allowed_tokens(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests that may give only one token, a few, or many."""
    prompts = engine.prompts("allowed tokens")
    sets = (tuple(sorted(set(prompts.text(count)))) for count in (1, 4, 400) for _ in _KINDS)
    settings = ({"allowed_token_ids": ids, **kind} for ids, kind in zip(sets, cycle(_KINDS)))
    return _among_plain_ones(engine, [prompts.probe(10, 1, **each) for each in settings])


def bad_words(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests that forbid words of one to three tokens, which a first run has said.

    They may give only a few tokens, so that they keep coming near those words, and so that a
    proposer's drafts are accepted.
    """
    prompts = engine.prompts("bad words")
    spelled = [t for t in dict.fromkeys(prompts.text(400)) if _word(engine, [t, t])]
    alphabets = [tuple(spelled[start::3][:_ALPHABET]) for start in range(3)]
    if len(alphabets[-1]) < _ALPHABET:
        raise Unsupported("the model's tokenizer spells too few words in the same way twice")
    free = engine.usable(
        prompts.probe(prompts.text(4) + alphabet * 3, 24, allowed_token_ids=alphabet, **kind)
        for alphabet in alphabets
        for kind in _KINDS[::3]
    )
    probes = []
    # A word may be the very start of an output, or lie where a proposer would have drafted it.
    for probe, answers, start in zip(free, engine.generate(free), cycle((0, 8, 8))):
        said = (_said(engine, answer.token_ids[start:]) for answer in answers[:1])
        words = tuple(chain.from_iterable(said))
        probes += [probe.but(bad_words=(word,)) for word in words]
        probes.append(probe.but(bad_words=words, temperature=1.0, top_k=2))
    return _among_plain_ones(engine, probes, _LENGTHS[1:4])


def greedy_bad_words(engine: EngineUnderTest) -> list[Probe]:
    """Returns those of `bad_words` that are greedy, which a fault in sampled drafts cannot hide."""
    return [probe for probe in bad_words(engine) if not probe.temperature]


def _said(engine: EngineUnderTest, ids: list[int]) -> Iterator[str]:
    """Yields the first word of each length."""
    for length in (1, 2, 3):
        runs = (ids[start : start + length] for start in range(len(ids) - length))
        if word := next(filter(None, (_word(engine, run) for run in runs)), None):
            yield word


def _word(engine: EngineUnderTest, run: list[int]) -> str | None:
    """Returns the bad word that forbids these tokens, if there is one."""
    vocabulary = engine.judge.vocabulary
    word = vocabulary.tokenizer.decode(run).strip() if vocabulary.has_text else ""
    return word if word and run in bad_tokens(word, vocabulary.tokenizer) else None


def _among_plain_ones(
    engine: EngineUnderTest, steered: list[Probe], lengths: tuple[int, ...] = _LENGTHS
) -> list[Probe]:
    make, sizes, mixed = engine.prompts("plain").probe, cycle(lengths), []
    for place, probe in enumerate(steered):
        mixed.append(probe.but(max_tokens=next(sizes)))
        if place % 3 == 1:
            mixed.append(make(8, next(sizes)))
    return mixed
