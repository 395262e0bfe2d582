"""Applying a spec's `edits` to a picture, and encoding the result."""

import ast
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from prep_ops.columns.signals.own_call import OwnCall
from prep_ops.columns.signals.runner import Inputs, Runner
from prep_ops.corpus.operands import BLANKS
from prep_ops.imaging.encode import encode_original, encode_shrunk
from prep_ops.imaging.geometry import stored_size
from prep_ops.imaging.settings import DecodeSettings, Value
from prep_ops.spec.signals import Blur

_BLUR = 0.1  # Its radius, as a share of the box's diagonal.
_OVERHANG = 0.5  # Detectors' boxes reach a little over the edge. Boxes in pixels reach much further.

Box = tuple[float, float, float, float]
Step = Callable[[Inputs], list[Image.Image]]


def boxes_in(value: Any) -> list[Box]:
    """One box or a list of them, each bare or under `box`. What is not understood is an error."""
    if isinstance(value, str):
        if value.strip().lower() in BLANKS:
            return []
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value.strip())
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping) and (key := next((key for key in ("box", "boxes") if key in value), None)):
        return boxes_in(value[key])
    if value is None:
        return []
    if isinstance(value, list | tuple) and not any(isinstance(each, Real) for each in value):
        return [box for each in value for box in boxes_in("?" if each is None else each)]
    if isinstance(value, list | tuple) and len(value) == 4 and all(isinstance(each, Real) for each in value):
        left, top, right, bottom = value
        if -_OVERHANG <= left <= right <= 1 + _OVERHANG and -_OVERHANG <= top <= bottom <= 1 + _OVERHANG:
            return [(left, top, right, bottom)]
    raise ValueError(f"{str(value)[:80]} is no box of [left, top, right, bottom] in fractions of the picture")


def blurred(image: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    image = image.copy() if boxes else image
    for left, top, right, bottom in boxes:
        box = (
            max(0, math.floor(left * image.width)),
            max(0, math.floor(top * image.height)),
            min(image.width, math.ceil(right * image.width)),
            min(image.height, math.ceil(bottom * image.height)),
        )
        if box[0] < box[2] and box[1] < box[3]:
            region = image.crop(box)
            image.paste(region.filter(ImageFilter.GaussianBlur(_BLUR * math.hypot(*region.size))), box)
    return image


def blur_step(edit: Blur) -> Step:
    parameter = edit.parameter
    return lambda inputs: list(map(blurred, inputs["images"], map(boxes_in, inputs[parameter])))


def own_step(function: OwnCall) -> Step:
    def step(inputs: Inputs) -> list[Image.Image]:
        results = function(inputs | {"images": [image.copy() for image in inputs["images"]]})
        if wrong := [each for each in results if not isinstance(each, Image.Image)]:
            raise TypeError(f"{function.what} gave a {type(wrong[0]).__name__}, and not a PIL image")
        return results

    return step


class Edits(Runner):
    def __init__(self, steps: list[Step], decoding: DecodeSettings) -> None:
        self._steps, self._decoding = steps, decoding

    def prepare(self, inputs: Inputs) -> list[Value]:
        images = inputs["images"]
        for step in self._steps:
            images = step(inputs | {"images": images})
        return list(map(self._stored, inputs["images"], images))

    def _stored(self, original: Image.Image, image: Image.Image) -> Value:
        """As the `image` column has it. A picture that is unchanged keeps its own bytes, and its sizes."""
        if image is original or (image.size, image.mode, image.tobytes()) == (original.size, "RGB", original.tobytes()):
            return Value()
        settings = self._decoding
        canvas = Image.new("RGB", image.size, "white")
        canvas.paste(image.convert("RGB"), mask=image.convert("RGBA") if image.has_transparency_data else None)
        width, height = stored_size(*image.size, settings)
        pixels = np.asarray(canvas.resize((width, height), Image.Resampling.LANCZOS))
        if settings.shrinks:
            data = encode_shrunk(pixels, settings.reencode == "png", settings.quality)
        else:
            as_jpeg = {"jpeg": True, "png": False}.get(settings.reencode, original.info["is_lossy"])
            data = encode_original(pixels, as_jpeg, original.info.get("icc_profile"))
        sides = {"width": width, "height": height, "stored_width": width, "stored_height": height}
        return Value(sides | {"sha256": hashlib.sha256(data).digest()}, data)
