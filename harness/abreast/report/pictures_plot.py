"""The targets' images side by side: a row for each case."""

import base64
import io

from matplotlib.figure import Figure
from PIL import Image

from abreast.report import canvas
from abreast.results.schema import Result

_MOST_CASES = 6


def render(result: Result) -> bytes:
    cases = list(dict.fromkeys(picture.case for picture in result.pictures))[:_MOST_CASES]
    targets = [target.name for target in result.targets]
    models = {case.name: case.model for case in result.cases}
    sheets = {
        (picture.case, picture.target): Image.open(
            io.BytesIO(base64.b64decode(picture.jpeg)), formats=["JPEG"]
        )
        for picture in result.pictures
        if picture.case in cases
    }

    def draw(figure: Figure) -> None:
        for (case, target), sheet in sheets.items():
            place = cases.index(case) * len(targets) + targets.index(target) + 1
            axes = figure.add_subplot(len(cases), len(targets), place)
            axes.imshow(sheet)
            axes.set_axis_off()
            axes.set_title(canvas.label(f"{models[case]}: {target}", 50), fontsize=10)

    tallest = max(sheet.height / sheet.width for sheet in sheets.values())
    noise = any(case.image and case.image.random_weights for case in result.cases)
    title = f"{result.suite}: each target's images" + (" (random weights, so noise)" * noise)
    return canvas.png(title, len(cases) * (min(5, 10 / len(targets) * tallest) + 0.4) + 0.4, draw)
