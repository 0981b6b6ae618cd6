"""From a case's `image` settings to a model folder, with the shape that its weights tell."""

import math
import re
from dataclasses import replace
from pathlib import Path

from abreast.errors import BadInput
from abreast.images.shapes import SIZES, TINY_DECODER, Decoder, Gpt
from abreast.images.weights import RANDOM, Saved, read_saved, weights_folder, with_config
from abreast.model.checkpoint import Checkpoint
from abreast.results.records import ImageModel
from abreast.suite.settings import ImageSettings

_LEAST_CONTEXT = 128  # the checks' longest request: on a small grid, rows simply go on


def find_llamagen(settings: ImageSettings, gpt_base: Path, vq_base: Path) -> Checkpoint:
    """Returns the model, cached as a folder. A relative path starts from its base."""
    file = read_saved(settings.gpt_ckpt, gpt_base) if settings.gpt_ckpt else None
    if file:
        name, gpt = Path(file.name).name, _gpt_of(file, settings)
    else:
        name, gpt = _published(settings.gpt_model or "GPT-B")
        gpt = replace(gpt, heads=settings.n_head or gpt.heads)
    _check(gpt)
    grid = _grid_of(file, settings, usual=4 if name == "tiny" else settings.usual_grid)

    decoder = None
    if settings.vq_ckpt:
        vq = read_saved(settings.vq_ckpt, vq_base)
        decoder = weights_folder(_decoder_of(vq, gpt).tensors(), vq)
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
    facts = None if file else RANDOM, gpt.codes, context, image, decoder
    return Checkpoint(name, folder, *facts, parameters=gpt.parameters)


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


PIXELS_PER_CODE = 16
_GPT = "a class-conditional LlamaGen checkpoint to --gpt-ckpt"
_VQ = "a LlamaGen VQ checkpoint to --vq-ckpt"


def _published(name: str) -> tuple[str, Gpt]:
    """Returns the name and the shape of a published size. Raises BadInput for another."""
    for known, shape in SIZES.items():
        if name.upper() in (known.upper(), known.removeprefix("GPT-")):
            return known, shape
    raise BadInput(f"Unknown --gpt-model {name!r}; choose from {', '.join(SIZES)}.")


def _gpt_of(saved: Saved, settings: ImageSettings) -> Gpt:
    codes, width = saved.shape("tok_embeddings.weight", 2, _GPT)
    found = Gpt(
        width=width,
        layers=saved.count("layers"),
        heads=0,
        mlp_width=saved.shape("layers.0.feed_forward.w1.weight", 2, _GPT)[0],
        codes=codes,
        classes=saved.shape("cls_embedding.embedding_table.weight", 2, _GPT)[0] - 1,
    )
    alike = {
        name: size.heads
        for name, size in SIZES.items()
        if (size.width, size.layers) == (width, found.layers) and name != "tiny"
    }
    if settings.gpt_model:
        name, size = _published(settings.gpt_model)
        if (size.width, size.layers) != (width, found.layers):
            raise BadInput(
                f"{saved.name} does not fit {name}: it has {found.layers} layers of width {width}, "
                f"not {size.layers} of width {size.width}; "
                + (f"pass --gpt-model {min(alike)}." if alike else "leave out --gpt-model.")
            )
        alike = {name: size.heads}
    saved.require(found.tensors(), "LlamaGen's layout", f"give {_GPT}")
    if not saved.tensors["output.weight"].any():
        raise BadInput(f"{saved.name} is untrained: its output.weight is zero; leave it out.")
    heads = settings.n_head or _stored_heads(saved, width) or max(alike.values(), default=0)
    if not heads:
        raise BadInput(
            f"{saved.name} has no published size ({found.layers} layers of width {width}), and "
            "does not store its number of heads; pass --set image.n_head=N."
        )
    return replace(found, heads=heads)


def _stored_heads(saved: Saved, width: int) -> int | None:
    if (turns := saved.tensors.get("freqs_cis")) is not None and turns.ndim == 3:
        return int(width // (2 * turns.shape[1]))
    cache = saved.tensors.get("layers.0.attention.kv_cache.k_cache")
    return int(cache.shape[1]) if cache is not None and cache.ndim == 4 else None


def _grid_of(saved: Saved | None, settings: ImageSettings, usual: int) -> int:
    """Codes along a side. On another grid than it was trained on, a model draws nonsense."""
    asked = settings.grid_size or (settings.image_size or 0) // PIXELS_PER_CODE
    stored = _stored_grid(saved) if saved else None
    if saved and stored and asked and stored != asked:
        raise BadInput(
            f"{saved.name} is for a grid of {stored} by {stored} codes, not {asked} by {asked}; "
            "leave out --image-size and image.grid_size."
        )
    return asked or stored or usual


def _stored_grid(saved: Saved) -> int | None:
    if (turns := saved.tensors.get("freqs_cis")) is not None and turns.ndim == 3:
        return math.isqrt(len(turns) - 1)
    size, step = saved.arguments.get("image_size"), saved.arguments.get("downsample_size")
    if isinstance(size, int):
        return size // (step if isinstance(step, int) and step else PIXELS_PER_CODE)
    named = re.fullmatch(r"c2i_\w+_(256|384)\.pt", saved.name.rpartition("/")[2])
    return int(named[1]) // PIXELS_PER_CODE if named else None


def _decoder_of(saved: Saved, gpt: Gpt) -> Decoder:
    codes, code_width = saved.shape("quantize.embedding.weight", 2, _VQ)
    levels = range(max(1, saved.count("decoder.conv_blocks")))
    decoder = Decoder(
        codes=codes,
        code_width=code_width,
        latent_width=saved.shape("post_quant_conv.weight", 4, _VQ)[0],
        widths=tuple(
            saved.shape(f"decoder.conv_blocks.{level}.res.0.conv1.weight", 4, _VQ)[0]
            for level in levels
        ),
        blocks=saved.count("decoder.conv_blocks.0.res"),
    )
    saved.require(decoder.tensors(), "the VQ decoder's layout", f"give {_VQ}")
    if codes != gpt.codes:
        raise BadInput(
            f"{saved.name} has {codes:,} codes and the transformer {gpt.codes:,}; "
            "give the --vq-ckpt that it was trained with."
        )
    return decoder
