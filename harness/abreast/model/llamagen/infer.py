"""A model's shape, from its checkpoint where that tells, and else from the settings."""

import math
import re
from dataclasses import replace

from abreast.errors import BadInput
from abreast.model.llamagen.saved import Saved
from abreast.model.llamagen.shapes import SIZES, Decoder, Gpt
from abreast.suite.settings import ImageSettings

PIXELS_PER_CODE = 16
_GPT = "a class-conditional LlamaGen checkpoint to --gpt-ckpt"
_VQ = "a LlamaGen VQ checkpoint to --vq-ckpt"


def published(name: str) -> tuple[str, Gpt]:
    for known, shape in SIZES.items():
        if name.upper() in (known.upper(), known.removeprefix("GPT-")):
            return known, shape
    raise BadInput(f"Unknown --gpt-model {name!r}; choose from {', '.join(SIZES)}.")


def gpt_of(saved: Saved, settings: ImageSettings) -> Gpt:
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
        name, size = published(settings.gpt_model)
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


def grid_of(saved: Saved | None, settings: ImageSettings, usual: int) -> int:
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


def decoder_of(saved: Saved, gpt: Gpt) -> Decoder:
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
