"""Requests with images: those of a dataset's rows, and random ones of stated sizes."""

import json
import random
from collections.abc import Sequence
from typing import Any

from abreast.errors import BadInput
from abreast.model.checkpoint import Checkpoint
from abreast.model.processor import prompts_of
from abreast.model.tokenizer import Tokenizer
from abreast.results.workload import Request, Workload
from abreast.suite.settings import WorkloadSettings
from abreast.workload.synthetic import DEFAULT_LENGTH, check_size
from abreast.workload.words import words

_MOST_PIXELS = 2 * 10**9  # of a workload's random images, which a worker holds all at once


def image_chat(*parts: str | dict[str, Any]) -> str:
    """Returns one message of the user's. A string is the source of an image."""
    content = [{"type": "image", "source": p} if isinstance(p, str) else p for p in parts]
    return json.dumps([{"role": "user", "content": content}])


def text_part(text: str) -> dict[str, Any]:
    """Returns a text as a part of a message."""
    return {"type": "text", "text": text}


def random_requests(settings: WorkloadSettings, model: Checkpoint) -> Workload:
    """Returns requests that each have `workload.images`, and then `input_len` tokens of words."""
    sizes, count = settings.images, settings.num_prompts
    input_len, output_len = (n or DEFAULT_LENGTH for n in (settings.input_len, settings.output_len))
    check_size(input_len + output_len, count * (input_len + output_len), "--input-len", model)
    _check_pixels(sizes, min(count, settings.distinct_images or count))
    generator, tokenizer = random.Random(settings.seed), Tokenizer(model)
    sets = [[f"random:{size}:{generator.getrandbits(31)}" for size in sizes] for _ in range(count)]
    chats = [
        image_chat(
            *sets[place % (settings.distinct_images or count)],
            text_part(words(generator, tokenizer, input_len)),
        )
        for place in range(count)
    ]
    requests = [
        Request(prompt=ids, max_tokens=output_len, seed=generator.getrandbits(31), image_chat=chat)
        for chat, ids in zip(chats, prompts_of(model, chats), strict=True)
    ]
    lengths = [len(request.prompt) + output_len for request in requests]
    check_size(max(lengths), sum(lengths), "workload.images, --input-len", model)
    return Workload.of(requests, dataset="random")


def _check_pixels(sizes: Sequence[str], count: int) -> None:
    sides = (map(int, size.split("x")) for size in sizes)
    if (pixels := count * sum(width * height for width, height in sides)) > _MOST_PIXELS:
        raise BadInput(
            f"The images have {pixels:,} pixels, over the limit of {_MOST_PIXELS:,}; lower "
            "--num-prompts or their sizes."
        )
