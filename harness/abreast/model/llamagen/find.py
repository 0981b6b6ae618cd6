"""From a case's `image` settings to a model folder and a decoder."""

from dataclasses import replace
from pathlib import Path

from abreast.errors import BadInput
from abreast.model.checkpoint import Checkpoint, ImageModel
from abreast.model.llamagen import infer, saved
from abreast.model.llamagen.folder import RANDOM, weights_folder, with_config
from abreast.model.llamagen.shapes import TINY_DECODER, Decoder, Gpt
from abreast.suite.settings import ImageSettings

_LEAST_CONTEXT = 128  # the checks' longest request: on a small grid, rows simply go on


def find_llamagen(settings: ImageSettings, gpt_base: Path, vq_base: Path) -> Checkpoint:
    """A relative path of each checkpoint is relative to its base."""
    file = saved.read(settings.gpt_ckpt, gpt_base) if settings.gpt_ckpt else None
    if file:
        name, gpt = Path(file.name).name, infer.gpt_of(file, settings)
    else:
        name, gpt = infer.published(settings.gpt_model or "GPT-B")
        gpt = replace(gpt, heads=settings.n_head or gpt.heads)
    _check(gpt)
    grid = infer.grid_of(file, settings, usual=4 if name == "tiny" else settings.usual_grid)

    decoder = None
    if settings.vq_ckpt:
        vq = saved.read(settings.vq_ckpt, vq_base)
        decoder = weights_folder(infer.decoder_of(vq, gpt).tensors(), vq)
    elif not file:
        decoder = weights_folder((TINY_DECODER if name == "tiny" else Decoder()).tensors(), None)

    context = max(grid**2 + 1, _LEAST_CONTEXT)
    folder = with_config(weights_folder(gpt.tensors(), file), _config(gpt, grid, context, settings))
    image = ImageModel(
        parameters=gpt.parameters,
        classes=gpt.classes,
        grid=grid,
        cfg_scale=settings.cfg_scale,
        random_weights=file is None,
    )
    return Checkpoint(name, folder, None if file else RANDOM, gpt.codes, context, image, decoder)


def _check(gpt: Gpt) -> None:
    if gpt.width % (4 * gpt.heads):
        raise BadInput(
            f"A width of {gpt.width} does not split into {gpt.heads} heads whose size is a "
            "multiple of 4, as rows and columns need; correct image.n_head."
        )
    if gpt.classes >= gpt.codes:
        raise BadInput(
            f"The model has {gpt.classes:,} classes and only {gpt.codes:,} codes, so a class "
            "cannot be sent as a token id; use a model with more codes."
        )


def _config(gpt: Gpt, grid: int, context: int, settings: ImageSettings) -> dict[str, object]:
    streams = 2 if settings.cfg_scale > 1 else 1
    return {
        "architectures": ["LlamaGenForImageGeneration"],
        "model_type": "llamagen",
        "dtype": "bfloat16",
        "vocab_size": gpt.codes,
        "num_classes": gpt.classes,
        "hidden_size": gpt.width,
        "intermediate_size": gpt.mlp_width,
        "num_hidden_layers": gpt.layers,
        # As an engine's attention sees them: the class's heads, and then the null class's.
        "num_attention_heads": streams * gpt.heads,
        "head_dim": gpt.width // gpt.heads,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": context,
        "grid_size": grid,
        "streams": streams,
        "cfg_scale": settings.cfg_scale,
        "cfg_interval": settings.cfg_interval,
    }
