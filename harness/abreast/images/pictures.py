"""Each target's codes as pixels: decoded apart from the trials, by one decoder for all."""

import base64
import io
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from abreast.model.checkpoint import Checkpoint
from abreast.results.findings import Picture
from abreast.results.records import Trial
from abreast.targets.handle import Worker

_MOST_IMAGES, _COLUMNS = 16, 4


def draw_pictures(
    trials: Sequence[Trial], checkpoint: Checkpoint, decoder: Worker, device: str
) -> Iterator[Picture]:
    """Yields the images of one trial of each target, with the baseline's first."""
    assert checkpoint.image
    side = checkpoint.image.grid
    decoded: dict[bytes, tuple[NDArray[np.uint8], float]] = {}
    for trial in trials:
        codes = [output.token_ids for output in trial.outputs[:_MOST_IMAGES]]
        if any(len(ids) != side**2 or max(ids) >= checkpoint.vocab_size for ids in codes):
            return
        grids = np.reshape(codes, (-1, side, side))
        if (key := grids.tobytes()) not in decoded:
            decoded[key] = _decode(decoder, checkpoint.decoder, grids.tolist(), device)
        (first, _), (pixels, seconds) = next(iter(decoded.values())), decoded[key]
        apart = np.abs(pixels.astype(np.int16) - first)
        yield Picture(
            case=trial.case,
            target=trial.target,
            decode_s=seconds * len(trial.outputs) / len(codes),
            mean_pixel_difference=float(apart.mean()),
            largest_pixel_difference=int(apart.max()),
            jpeg=_sheet(pixels, len(codes)),
        )


def _sheet(pixels: NDArray[np.uint8], count: int) -> str:
    side = math.isqrt(len(pixels) // (3 * count))
    columns = min(count, _COLUMNS)
    sheet = Image.new("RGB", (columns * side, math.ceil(count / columns) * side), "white")
    for place, image in enumerate(pixels.reshape(count, side, side, 3)):
        sheet.paste(Image.fromarray(image), (place % columns * side, place // columns * side))
    file = io.BytesIO()
    sheet.save(file, "JPEG", quality=88)
    return base64.b64encode(file.getvalue()).decode()


def _decode(
    decoder: Worker, folder: Path | None, grids: object, device: str
) -> tuple[NDArray[np.uint8], float]:
    """The pixels in one row, and the seconds that decoding took."""
    with tempfile.NamedTemporaryFile(prefix="abreast-") as file:
        where = {"folder": str(folder), "device": device, "path": file.name}
        seconds = decoder.ask("decode", "decoding images", grids=grids, **where)["seconds"]
        return np.fromfile(file.name, np.uint8), seconds
