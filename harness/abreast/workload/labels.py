"""Image requests: the prompt is a class label, and the output a grid of codes."""

import itertools
import random

from abreast.errors import BadInput
from abreast.model.checkpoint import ImageModel
from abreast.suite.settings import Settings
from abreast.workload.requests import Request, Workload

PUBLISHED = (207, 360, 387, 974, 88, 979, 417, 279)


def image_workload(settings: Settings, model: ImageModel) -> Workload:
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
