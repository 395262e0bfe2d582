"""What can be told of a picture without a model."""

import numpy as np
from PIL import Image

from prep_ops.columns.signals.runner import Inputs, Runner
from prep_ops.imaging.settings import Value

_SIDE = 512  # Longer pictures are shrunk first, so that sharpness is as a model would see it.
_HALF_SHARP = 36  # The bend in tone, in levels, that counts as a sharpness of 0.5.


def quality(image: Image.Image) -> dict[str, float]:
    if (scale := _SIDE / max(image.size)) < 1:
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    grey = np.pad(np.asarray(image.convert("L"), np.int16), 1, "edge")
    middle = grey[1:-1, 1:-1]
    neighbours = [grey[:-2, 1:-1], grey[2:, 1:-1], grey[1:-1, :-2], grey[1:-1, 2:]]
    bends = np.abs(sum(neighbours) - 4 * middle)
    # The sharpest hundredth: a sharp subject on a plain or blurred background is a sharp picture.
    sharpest = np.sort(bends, axis=None, kind="stable")[-max(1, bends.size // 100) :].mean()
    red, green, blue = (np.asarray(band) for band in image.split())
    colourfulness = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    values = {
        "sharpness": sharpest**2 / (sharpest**2 + _HALF_SHARP**2),
        "brightness": middle.mean() / 255,
        "flatness": ((np.abs(neighbours[1] - middle) <= 1) & (np.abs(neighbours[3] - middle) <= 1)).mean(),
        "greyness": (colourfulness <= 8).mean(),
    }
    return {name: round(float(value), 6) for name, value in values.items()}


class Quality(Runner):
    def prepare(self, inputs: Inputs) -> list[Value]:
        return [Value(quality(image)) for image in inputs["images"]]
