"""Image codes, as LlamaGen makes them: a class label goes in, and a grid of codes comes out."""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.kinds.base import RequestKind, sampling_words
from abreast.model.checkpoint import Checkpoint
from abreast.model.sources import ModelSource, Published
from abreast.results.cases import CaseRecord
from abreast.results.records import ImageModel, Trial
from abreast.results.workload import Request, Workload
from abreast.suite.load import Suite
from abreast.suite.settings import LLAMAGEN, ImageSettings, Settings
from abreast.system.text import counted

PUBLISHED = (207, 360, 387, 974, 88, 979, 417, 279)  # the classes of its authors' figure


@dataclass(frozen=True)
class LlamaGen:
    """A LlamaGen of a published size, or from the user's files."""

    settings: ImageSettings
    bases: tuple[Path, ...]  # of the transformer's path, and of the decoder's

    def find(self) -> Checkpoint:
        from abreast.images.checkpoint import find_llamagen  # it imports torch

        return find_llamagen(self.settings, *self.bases)


class ImageCodes(RequestKind):
    """One flipped near tie changes the rest of an image, so its codes are always judged."""

    name, answers, suite = "image", "images", "image"
    tables = frozenset({"workload", "image"})
    reference = "plain PyTorch"
    has_outputs = is_always_judged = True

    def is_asked_by(self, settings: Settings) -> bool:
        return settings.model == LLAMAGEN or "image" in settings.model_fields_set

    def source(self, suite: Suite, settings: Settings, published: Published) -> ModelSource:
        image = settings.image
        if settings.model == "tiny":
            image = image.model_copy(update={"gpt_model": None if image.gpt_ckpt else "tiny"})
        elif settings.model != LLAMAGEN and "model" in settings.model_fields_set:
            raise BadInput(
                f"The model {settings.model} does not go with image settings; use the suite image, "
                "with --gpt-model or --gpt-ckpt."
            )
        return LlamaGen(
            image, (suite.folder_of("image.gpt_ckpt"), suite.folder_of("image.vq_ckpt"))
        )

    def workload(
        self, settings: Settings, model: Checkpoint, dataset: Path | None, allow_fewer: bool
    ) -> tuple[Workload, list[str]]:
        assert model.image
        wanted, codes = settings.workload, model.image.grid**2
        labels = _labels(settings, model.image)
        if (length := wanted.output_len or codes) > codes:
            raise BadInput(f"An image has only {codes} codes; lower --output-len.")
        generator, notes = random.Random(wanted.seed), []
        requests = [
            Request(prompt=[label], max_tokens=length, seed=generator.getrandbits(31))
            for label in labels
        ]
        if model.image.random_weights:
            notes.append(
                "The weights are seeded random ones of the true shapes: the timing is valid, and "
                "the pictures are noise. For trained ones, pass --gpt-ckpt and --vq-ckpt."
            )
        elif not model.decoder:
            notes.append("The codes are not turned into pictures; for those, pass --vq-ckpt.")
        return Workload.of(requests, dataset="class labels"), notes

    def counted(self, trial: Trial, workload: Workload, width: int) -> dict[str, float]:
        return super().counted(trial, workload, width) | {"generation_s": trial.duration_s}

    def described(self, case: CaseRecord) -> str:
        assert case.image
        grid, scale, requests = case.image.grid, case.image.cfg_scale, case.workload.requests
        size = f"{case.model}, {counted(len(requests), 'image')} of {grid} by {grid} codes"
        if requests[0].max_tokens < grid**2:
            size += f" (only the first {requests[0].max_tokens} are generated)"
        guidance = f"guidance {scale:g}" if scale > 1 else "no guidance"
        return f"{size}, {guidance}, {sampling_words(case.settings.sampling)}."

    def repeated(self, settings: Settings, model: Checkpoint) -> dict[str, Any]:
        assert model.image
        name = "tiny" if settings.model == "tiny" else LLAMAGEN
        return {"model": name, "image.grid_size": model.image.grid}


def _labels(settings: Settings, model: ImageModel) -> tuple[int, ...]:
    if settings.workload.dataset != "random" or settings.workload.input_len:
        raise BadInput(
            "An image's prompt is its class; choose with --set image.class_labels=[0,3]."
        )
    usual = itertools.cycle(label % model.classes for label in PUBLISHED)
    labels = settings.image.class_labels or tuple(
        itertools.islice(usual, settings.workload.num_prompts)
    )
    if max(labels) >= model.classes:
        raise BadInput(
            f"The model has no class {max(labels)}; keep image.class_labels below {model.classes}."
        )
    return labels
