"""The model and the requests of a case that generates images. A prompt is a class label."""

import itertools
import random

from abreast.errors import BadInput
from abreast.model.checkpoint import Checkpoint
from abreast.results.records import Request, Workload
from abreast.suite.load import Suite
from abreast.suite.settings import LLAMAGEN, Settings


def image_checkpoint(suite: Suite, settings: Settings) -> tuple[Checkpoint, list[str]]:
    """Returns the model that a case's `image` settings name, and any warnings."""
    from abreast.images.checkpoint import find_llamagen  # it imports torch

    image = settings.image
    if settings.model == "tiny":
        image = image.model_copy(update={"gpt_model": None if image.gpt_ckpt else "tiny"})
    elif settings.model != LLAMAGEN and "model" in settings.model_fields_set:
        raise BadInput(
            f"The model {settings.model} does not go with image settings; use the suite image, "
            "with --gpt-model or --gpt-ckpt."
        )
    bases = (suite.folder_of(f"image.{key}") for key in ("gpt_ckpt", "vq_ckpt"))
    checkpoint = find_llamagen(image, *bases)
    assert checkpoint.image
    notes = []
    if checkpoint.image.random_weights:
        notes.append(
            "The weights are seeded random ones of the true shapes: the timing is valid, and the "
            "pictures are noise. For trained ones, pass --gpt-ckpt and --vq-ckpt."
        )
    elif not checkpoint.decoder:
        notes.append("The codes are not turned into pictures; for those, pass --vq-ckpt.")
    return checkpoint, notes


PUBLISHED = (207, 360, 387, 974, 88, 979, 417, 279)


def image_workload(settings: Settings, checkpoint: Checkpoint) -> Workload:
    """Returns a request for each class label."""
    model = checkpoint.image
    assert model
    if settings.workload.dataset != "random" or settings.workload.input_len:
        raise BadInput(
            "An image's prompt is its class; choose with --set image.class_labels=[0,3]."
        )
    wanted, labels = settings.workload, settings.image.class_labels
    if labels is None:
        usual = itertools.cycle(label % model.classes for label in PUBLISHED)
        labels = tuple(itertools.islice(usual, wanted.num_prompts))
    if max(labels) >= model.classes:
        raise BadInput(
            f"The model has no class {max(labels)}; keep image.class_labels below {model.classes}."
        )
    if (length := wanted.output_len or model.grid**2) > model.grid**2:
        raise BadInput(f"An image has only {model.grid**2} codes; lower --output-len.")
    generator = random.Random(wanted.seed)
    requests = [
        Request(prompt=[label], max_tokens=length, seed=generator.getrandbits(31))
        for label in labels
    ]
    return Workload.of(requests, dataset="class labels")
