"""The requests that check image inputs.

Some differ only in their image, or in its size, so that a cache which confuses two shows. Others
share an image, which the encoder's cache must then hold until the last of them has used it.
"""

import random
from importlib.util import find_spec
from itertools import cycle

from abreast.checks.under_test import EngineUnderTest
from abreast.errors import Unsupported
from abreast.model.processor import prompts_of
from abreast.results.findings import Probe, as_probes
from abreast.worker.engine import Sampling
from abreast.worker.images import sources_of
from abreast.workload.images import image_chat, text_part
from abreast.workload.words import words

_MOST_OF_THE_WORKLOAD, _MOST_TOKENS = 4, 6
_SIZES = ("64x64", "64x64", "150x43", "37x90")
_RESIZER = "torchvision"


def probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns some of the case's own requests, others of unlike shapes, and one of text alone."""
    case, prompts = engine.case, engine.prompts("images")
    _check_resizing(engine)
    own = [p for p in as_probes(case.workload, Sampling()) if p.image_chat]
    most = max(len(sources_of(probe.image_chat or "[]")) for probe in own)
    chats = [chat for chat in _mixed(engine) if len(sources_of(chat)) <= most]
    # The engine was sized for the workload, and an image of another shape may take more tokens.
    room = engine.longest_request - _MOST_TOKENS
    lengths = cycle(range(2, _MOST_TOKENS + 1))
    made = [
        prompts.probe(tuple(ids), next(lengths), image_chat=chat)
        for ids, chat in zip(prompts_of(case.checkpoint, chats), chats, strict=True)
        if len(ids) <= room
    ]
    short = [p.but(max_tokens=min(p.max_tokens, _MOST_TOKENS)) for p in own[:_MOST_OF_THE_WORKLOAD]]
    return [probe.but(logprobs=2) for probe in (*short, prompts.probe(12, _MOST_TOKENS), *made)]


def _check_resizing(engine: EngineUnderTest) -> None:
    """transformers resizes with torchvision if it can, or with Pillow, which rounds otherwise."""
    known, ours = engine.launch.packages, find_spec(_RESIZER) is not None
    if "transformers" in known and (_RESIZER in known) != ours:
        lacking = engine.target.name if ours else "abreast"
        raise Unsupported(
            f"the reference would resize images differently, as {lacking} lacks {_RESIZER}; "
            "install it there"
        )


def _mixed(engine: EngineUnderTest) -> list[str]:
    generator = random.Random(engine.case.settings.workload.seed)
    short, long = (
        text_part(words(generator, engine.judge.vocabulary.tokenizer, n)) for n in (5, 36)
    )
    square, other, wide, tall = (f"random:{size}:{seed}" for seed, size in enumerate(_SIZES))
    return [
        image_chat(square, long),
        image_chat(other, long),
        image_chat(long, square),
        image_chat(long, other),
        image_chat(wide, short),
        image_chat(tall, short),
        image_chat(square, short),
        image_chat(wide, short, other),
        image_chat(other, short, wide),
        image_chat(tall, tall, short),
    ]
