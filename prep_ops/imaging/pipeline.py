"""From one encoded image to all of its outputs, with one decode."""

from collections.abc import Sequence

import numpy as np

from prep_ops.errors import Drop
from prep_ops.imaging.decode import Original, Pixels
from prep_ops.imaging.encode import encode, encode_original
from prep_ops.imaging.geometry import Placement, clip, fit_within, place
from prep_ops.imaging.resize import resize
from prep_ops.imaging.settings import Box, Picture, Recipe, ResizeSettings

# A JPEG is decoded at a reduced scale only while that leaves this many source pixels for each output pixel.
# With less, text falls below 40 dB PSNR against a resize of the full picture.
_REDUCTION_MARGIN = 4


def process(data: bytes, crops: Sequence[Box | None], recipe: Recipe) -> list[Picture]:
    """One result for each crop. A bad image gives results with a reason, never an exception."""
    try:
        original = Original(data, recipe.decode)
        size = original.width, original.height
        keeps_bytes = original.will_do and max(size) <= (recipe.decode.max_side or max(size))
        untouched = keeps_bytes and not any(crops)
        if untouched and not recipe.resize:
            original.prove()
            return [Picture(*size)] * len(crops)
        pixels = original.pixels(_allowed_reduction(*size, recipe.resize) if untouched and recipe.resize else 1)
    except Drop as drop:
        return [Picture(reason=drop.reason, detail=drop.detail)] * len(crops)
    pictures = []
    for crop in crops:
        try:
            pictures.append(_picture(original, pixels, crop, recipe, needs_bytes=bool(crop) or not keeps_bytes))
        except Drop as drop:
            pictures.append(Picture(reason=drop.reason, detail=drop.detail))
    return pictures


def _allowed_reduction(width: int, height: int, settings: ResizeSettings) -> int:
    if settings.resample in ("nearest", "box"):
        return 1
    placements = (place(width, height, size, settings.shape, settings.upscale) for size in settings.sizes)
    shrink = min(placement.region[2] / placement.size[0] for placement in placements)
    return next((factor for factor in (8, 4, 2) if shrink >= factor * _REDUCTION_MARGIN), 1)


def _picture(original: Original, pixels: Pixels, crop: Box | None, recipe: Recipe, needs_bytes: bool) -> Picture:
    array, width, height = pixels.array, original.width, original.height
    if crop:
        left, top, width, height = clip(crop, width, height)
        array = array[top : top + height, left : left + width]
    max_side = recipe.decode.max_side
    if max_side and max(width, height) > max_side:
        smaller = fit_within(width, height, max_side)
        (array,) = resize(array, 1, [Placement((0, 0, width, height), smaller, smaller)], "lanczos")
        width, height = smaller
    converted = None
    if needs_bytes and recipe.convert:
        as_jpeg = {"jpeg": True, "png": False}.get(recipe.decode.reencode, original.is_jpeg and not crop)
        converted = encode_original(array, as_jpeg, pixels.profile if array.shape[2] > 1 else None)
    try:
        resized = _all_sizes(array, pixels.reduction, width, height, recipe.resize) if recipe.resize else ()
    except Drop as drop:
        return Picture(width, height, converted, (), drop.reason, drop.detail)
    return Picture(width, height, converted, resized)


def _all_sizes(
    array: np.ndarray, reduction: int, width: int, height: int, settings: ResizeSettings
) -> tuple[bytes, ...]:
    placements = [place(width, height, size, settings.shape, settings.upscale) for size in settings.sizes]
    outputs = []
    for resized in resize(array, reduction, placements, settings.resample):
        if resized.shape[2] == 1 and not settings.keep_grey:
            resized = np.repeat(resized, 3, axis=2)
        outputs.append(encode(resized, settings.format, settings.quality))
    return tuple(outputs)
