"""The images of a request, and its conversation in the forms that engines take.

An `image_chat` is a list of messages as JSON, each with a list of parts. An image's part has a
`source`: a file, a data URL, or `random:WIDTHxHEIGHT:SEED`.
"""

import base64
import io
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

Messages = list[dict[str, Any]]
_CELLS, _GRAIN = 6, 24  # along a random image's side, and the levels of the noise over them


def sources_of(image_chat: str) -> list[str]:
    """Returns those of its images, in order."""
    parts = (part for message in json.loads(image_chat) for part in message["content"])
    return [part["source"] for part in parts if "source" in part]


@lru_cache(maxsize=4096)
def encoded(source: str) -> bytes:
    """Returns the image as a file has it. Raises OSError or ValueError."""
    if source.startswith("data:"):
        return base64.b64decode(source.partition(",")[2])
    if not source.startswith("random:"):
        return Path(source).read_bytes()
    import numpy as np
    from PIL import Image

    width, height, seed = map(int, source.removeprefix("random:").replace("x", ":").split(":"))
    draw = np.random.RandomState(seed).randint  # its stream is frozen across numpy releases
    rows, columns = (np.arange(side) * _CELLS // side for side in (height, width))
    cells = draw(256 - _GRAIN, size=(_CELLS, _CELLS, 3), dtype=np.uint8)[rows][:, columns]
    pixels, file = cells + draw(_GRAIN, size=cells.shape, dtype=np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)  # any decoder gives these pixels
    return file.getvalue()


def opened(source: str) -> Any:
    """Returns it in RGB as vLLM sees it: upright, and on white where it is transparent."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(source))))
    if not image.has_transparency_data:
        return image.convert("RGB")
    seen, clear = Image.new("RGB", image.size, "white"), image.convert("RGBA")
    seen.paste(clear, mask=clear.getchannel("A"))
    return seen


def as_openai(image_chat: str, salt: int) -> Messages:
    """Returns its messages with data URLs.

    The salt follows each image's end. It leaves the pixels alone, and keeps caches cold that know
    an image by its bytes.
    """
    return _with_parts(image_chat, lambda source: _url_part(source, salt))


def processed(processor: Any, image_chats: Sequence[str]) -> Any:
    """Returns a model's inputs for these conversations, padded on the left."""
    chats = [
        _with_parts(chat, lambda s: {"type": "image", "image": opened(s)}) for chat in image_chats
    ]
    processor.tokenizer.padding_side = "left"
    return processor.apply_chat_template(
        chats,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"padding": True},
    )


def processor_of(folder: str, trusted: bool = False) -> Any:
    """Returns transformers' processor of a model that takes images."""
    import transformers

    return transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=trusted)


def _url_part(source: str, salt: int) -> dict[str, Any]:
    from PIL import Image

    data = encoded(source)
    kind = Image.open(io.BytesIO(data)).get_format_mimetype()
    url = f"data:{kind};base64,{base64.b64encode(data + salt.to_bytes(8, 'big')).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _with_parts(image_chat: str, image_part: Callable[[str], dict[str, Any]]) -> Messages:
    def parts(message: dict[str, Any]) -> list[dict[str, Any]]:
        return [image_part(p["source"]) if "source" in p else p for p in message["content"]]

    return [message | {"content": parts(message)} for message in json.loads(image_chat)]
