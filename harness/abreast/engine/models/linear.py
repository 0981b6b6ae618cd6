"""Linear layers. On a processor, weights are packed once instead of in every product."""

import contextlib
import ctypes
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

Linear = Callable[[Tensor], Tensor]
_WORTH_WIDENING = 10  # rows
_USUAL_ROWS = 32  # a hint for the layout; any number of rows can be multiplied


def linear(weight: Tensor, bias: Tensor | None, pack: bool) -> Linear:
    """Returns a layer's product, packed if asked as by torch.compile, but with no compiler."""
    if pack and weight.is_cpu and weight.itemsize == 2 and not _has_16_bit_products():
        return partial(_widened, weight, bias)
    if not (pack and weight.is_cpu and weight.dtype == torch.float32):
        return lambda x: torch.nn.functional.linear(x, weight, bias)
    if _vendor() == "GenuineIntel" and torch.backends.mkl.is_available():
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, _USUAL_ROWS)
        shape_only = weight.new_zeros(()).expand_as(weight)
        product = torch.ops.mkl._mkl_linear.default
        return lambda x: product(x, packed, shape_only, bias, x.shape[0])
    if _vendor() and torch.backends.mkldnn.is_available():  # MKL is slow on other makers' x86
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        product = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: product(x, packed, bias, "none", [], "")
    return linear(weight, bias, pack=False)


def _widened(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """A 16-bit product sums in float32 anyhow. With many rows, converting first is far faster."""
    if len(x) < _WORTH_WIDENING:
        return torch.nn.functional.linear(x, weight, bias)
    wide = (each if each is None else each.float() for each in (x, weight, bias))
    return torch.nn.functional.linear(*wide).to(x.dtype)


def _has_16_bit_products() -> bool:
    return not torch.backends.mkldnn.is_available() or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def return_scraps() -> None:
    """Frees the holes that packing leaves in glibc's heap: a third of the weights."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _vendor() -> str | None:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("vendor_id"):
                return line.split()[-1]
    return None
