"""From one encoded image to all of its outputs, with one decode."""

from collections.abc import Sequence

import numpy as np

from prep_ops.errors import Drop
from prep_ops.imaging.decode import Original, Pixels, open_original
from prep_ops.imaging.encode import encode, encode_original
from prep_ops.imaging.geometry import Placement, clip, fit_within, place
from prep_ops.imaging.likeness.views import Thumbnail, thumbnails_of, views_of_each
from prep_ops.imaging.resize import resize
from prep_ops.imaging.settings import Box, DecodeSettings, Picture, Recipe, ResizeSettings

# A JPEG is decoded at a reduced scale only while that leaves this many source pixels for each output pixel.
# With less, text falls below 40 dB PSNR against a resize of the full picture.
_REDUCTION_MARGIN = 4
# Views are always taken at the scale that this would be decoded at, so that `lmdb.sizes` cannot change them.
_SCALE_OF_VIEWS = ResizeSettings((256,))


def process(data: bytes, crops: Sequence[Box | None], recipe: Recipe) -> list[Picture]:
    """One result for each crop. A bad image gives results with a reason, never an exception."""
    try:
        original = open_original(data, recipe.decode)
        size = original.width, original.height
        keeps_bytes = original.will_do and max(size) <= (recipe.decode.max_side or max(size))
        if keeps_bytes and not any(crops) and not recipe.resize and not recipe.views:
            original.prove()
            return [Picture(*size)] * len(crops)
        # `max_side` has no say in the scale, so it cannot change the resized pictures.
        may_reduce = original.will_do and not any(crops)
        wanted = recipe.resize or (_SCALE_OF_VIEWS if recipe.views else None)
        pixels = original.pixels(_allowed_reduction(*size, wanted) if may_reduce and wanted else 1)
    except Drop as drop:
        return [Picture(reason=drop.reason, detail=drop.detail)] * len(crops)
    pictures = []
    for crop in crops:
        try:
            pictures.append(_picture(original, pixels, crop, recipe, needs_bytes=bool(crop) or not keeps_bytes))
        except Drop as drop:
            pictures.append(Picture(reason=drop.reason, detail=drop.detail))
    return pictures


def with_views(results: list[list[Picture]]) -> list[list[Picture]]:
    """A batch's results, with views in place of their thumbnails."""
    views = views_of_each([each.thumbnails for pictures in results for each in pictures if each.thumbnails])
    return [
        [each._replace(views=next(views), thumbnails=()) if each.thumbnails else each for each in pictures]
        for pictures in results
    ]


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
    converted = None
    if needs_bytes and recipe.convert:
        whole = array if pixels.reduction == 1 else original.pixels().array
        converted = _new_bytes(whole, pixels.profile, recipe.decode, was_jpeg=original.is_jpeg and not crop)
    thumbnails = _thumbnails(original, array, pixels.reduction, crop) if recipe.views else ()
    try:
        resized = _all_sizes(array, pixels.reduction, width, height, recipe.resize) if recipe.resize else ()
    except Drop as drop:
        return Picture(width, height, converted, (), drop.reason, drop.detail, thumbnails=thumbnails)
    return Picture(width, height, converted, resized, thumbnails=thumbnails)


def _thumbnails(original: Original, array: np.ndarray, reduction: int, crop: Box | None) -> tuple[Thumbnail, ...]:
    if not crop and original.is_jpeg and original.will_do:
        wanted = _allowed_reduction(original.width, original.height, _SCALE_OF_VIEWS)
        array = array if wanted == reduction else original.pixels(wanted).array
    return thumbnails_of(array)


def _new_bytes(array: np.ndarray, profile: bytes | None, settings: DecodeSettings, was_jpeg: bool) -> bytes:
    height, width, channels = array.shape
    if settings.max_side and max(width, height) > settings.max_side:
        smaller = fit_within(width, height, settings.max_side)
        (array,) = resize(array, 1, [Placement((0, 0, width, height), smaller, smaller)], "lanczos")
    as_jpeg = {"jpeg": True, "png": False}.get(settings.reencode, was_jpeg)
    return encode_original(array, as_jpeg, profile if channels > 1 else None)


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
