"""The tensors that LlamaGen's transformer and its VQ decoder are made of."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

Tensors = dict[str, tuple[int, ...]]  # shapes by name


@dataclass(frozen=True)
class Gpt:
    width: int
    layers: int
    heads: int
    mlp_width: int
    codes: int = 16384
    classes: int = 1000  # the null class comes after them

    def tensors(self) -> Tensors:
        """Returns the shape of each weight, by name."""
        width, mlp = self.width, self.mlp_width
        layer = {
            "attention_norm": (width,),
            "attention.wqkv": (3 * width, width),
            "attention.wo": (width, width),
            "ffn_norm": (width,),
            "feed_forward.w1": (mlp, width),
            "feed_forward.w3": (mlp, width),
            "feed_forward.w2": (width, mlp),
        }
        shapes = {
            "cls_embedding.embedding_table": (self.classes + 1, width),
            "tok_embeddings": (self.codes, width),
            **{f"layers.{i}.{name}": s for i in range(self.layers) for name, s in layer.items()},
            "norm": (width,),
            "output": (self.codes, width),
        }
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensors().values()))


def _published(width: int, layers: int, heads: int) -> Gpt:
    return Gpt(width, layers, heads, mlp_width=256 * math.ceil(8 * width // 3 / 256))


SIZES = {
    "GPT-B": _published(768, 12, 12),
    "GPT-L": _published(1024, 24, 16),
    "GPT-XL": _published(1280, 36, 20),
    "GPT-XXL": _published(1536, 48, 24),
    "GPT-3B": _published(3200, 24, 32),
    "GPT-XXXL": _published(2560, 48, 40),
    # Ours, for trying things out. Its head size is GPT-3B's.
    "tiny": replace(_published(200, 2, 2), codes=512, classes=100),
}


@dataclass(frozen=True)
class Decoder:
    codes: int = 16384
    code_width: int = 8
    latent_width: int = 256
    widths: tuple[int, ...] = (512, 256, 256, 128, 128)  # of each level, the coarsest first
    blocks: int = 3  # residual ones, in a level

    def tensors(self) -> Tensors:
        """Returns the shape of each weight, by name."""
        shapes: Tensors = {"quantize.embedding.weight": (self.codes, self.code_width)}
        for name, shape in self._layers():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        return shapes

    def _layers(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        width = self.widths[0]
        yield "post_quant_conv", (self.latent_width, self.code_width, 1, 1)
        yield "decoder.conv_in", (width, self.latent_width, 3, 3)
        yield from _residual("decoder.mid.0", width, width)
        yield from _attention("decoder.mid.1", width)
        yield from _residual("decoder.mid.2", width, width)
        for level, new in enumerate(self.widths):
            prefix = f"decoder.conv_blocks.{level}"
            for block in range(self.blocks):
                yield from _residual(f"{prefix}.res.{block}", width, new)
                width = new
                if level == 0:
                    yield from _attention(f"{prefix}.attn.{block}", width)
            if level < len(self.widths) - 1:
                yield f"{prefix}.upsample.conv", (width, width, 3, 3)
        yield "decoder.norm_out", (width,)
        yield "decoder.conv_out", (3, width, 3, 3)


TINY_DECODER = Decoder(SIZES["tiny"].codes, latent_width=16, widths=(64, 32, 32), blocks=1)


def _residual(name: str, old: int, new: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield from ((f"{name}.norm1", (old,)), (f"{name}.conv1", (new, old, 3, 3)))
    yield from ((f"{name}.norm2", (new,)), (f"{name}.conv2", (new, new, 3, 3)))
    if old != new:
        yield f"{name}.nin_shortcut", (new, old, 1, 1)


def _attention(name: str, width: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield f"{name}.norm", (width,)
    yield from ((f"{name}.{part}", (width, width, 1, 1)) for part in ("q", "k", "v", "proj_out"))
