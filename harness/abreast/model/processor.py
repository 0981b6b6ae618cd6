"""The tokens that a conversation with images becomes, by the model's own processor."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from abreast.errors import ModelUnfit, first_sentence
from abreast.model.checkpoint import Checkpoint, takes_images
from abreast.system.cache import made_once
from abreast.worker import images


class ImagesRejected(Exception):
    """The model's processor does not take this conversation. The message is its reason."""


def prompt_of(model: Checkpoint, image_chat: str) -> list[int]:
    """Returns its ids, with those that stand for images. Raises ImagesRejected or ModelUnfit."""
    processor = _processor(model)
    try:
        return list(images.processed(processor, [image_chat])["input_ids"][0].tolist())
    except Exception as error:  # a template or a processor may raise anything
        raise ImagesRejected(first_sentence(error)) from error


def prompts_of(model: Checkpoint, image_chats: Sequence[str]) -> list[list[int]]:
    """Returns the same of conversations that abreast has made up. Raises ModelUnfit.

    They are cached, since a plan would otherwise wait seconds for transformers to be imported.
    """

    def fill(folder: Path) -> None:
        try:
            prompts = [prompt_of(model, chat) for chat in image_chats]
        except ImagesRejected as error:
            raise ModelUnfit(
                f"the processor of {model.name} refuses these images ({error}); choose other "
                "workload.images."
            ) from error
        (folder / "prompts.json").write_text(json.dumps(prompts))

    terms = [model.name, model.revision or model.fingerprint(), metadata.version("transformers")]
    digest = hashlib.sha256(repr([terms, image_chats]).encode()).hexdigest()[:16]
    folder = made_once("datasets", f"images-{digest}", fill, f"image prompts for {model.name}")
    return list(json.loads((folder / "prompts.json").read_bytes()))


@cache
def _processor(model: Checkpoint) -> Any:
    if not takes_images(model):
        raise ModelUnfit(
            f"the model {model.name} takes no images; name one that does, such as "
            "twin:Idefics3ForConditionalGeneration."
        )
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        return images.processor_of(str(model.folder))
    except (ImportError, OSError, ValueError, TypeError) as error:
        raise ModelUnfit(
            f"transformers cannot load the processor of {model.name} ({first_sentence(error)}); "
            "install what it lacks beside abreast, or name another model."
        ) from error
