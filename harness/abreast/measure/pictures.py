"""Each target's codes as pixels: decoded apart from the trials, by one decoder for all."""

import base64
import io
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from abreast.measure.reference import Reference
from abreast.results.records import Picture, Trial

_MOST_IMAGES, _COLUMNS = 16, 4


def pictures(trials: Sequence[Trial], reference: Reference, device: str) -> Iterator[Picture]:
    """Of one trial of each target, the baseline's first."""
    assert reference.checkpoint.image
    side = reference.checkpoint.image.grid
    decoded: dict[bytes, tuple[NDArray[np.uint8], float]] = {}
    for trial in trials:
        codes = [output.token_ids for output in trial.outputs[:_MOST_IMAGES]]
        if any(len(own) != side**2 or max(own) >= reference.checkpoint.vocab_size for own in codes):
            return
        grids = np.reshape(codes, (-1, side, side))
        if (key := grids.tobytes()) not in decoded:
            decoded[key] = reference.pixels(grids.tolist(), device)
        (first, _), (pixels, seconds) = next(iter(decoded.values())), decoded[key]
        apart = np.abs(pixels.astype(np.int16) - first)
        yield Picture(
            case=trial.case,
            target=trial.target,
            decode_s=seconds * len(trial.outputs) / len(codes),
            mean_pixel_difference=float(apart.mean()),
            largest_pixel_difference=int(apart.max()),
            jpeg=_sheet(pixels),
        )


def _sheet(pixels: NDArray[np.uint8]) -> str:
    count, side = pixels.shape[:2]
    columns = min(count, _COLUMNS)
    sheet = Image.new("RGB", (columns * side, math.ceil(count / columns) * side), "white")
    for place, image in enumerate(pixels):
        sheet.paste(Image.fromarray(image), (place % columns * side, place // columns * side))
    file = io.BytesIO()
    sheet.save(file, "JPEG", quality=88)
    return base64.b64encode(file.getvalue()).decode()
