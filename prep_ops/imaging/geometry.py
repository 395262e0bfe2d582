"""Which region of a picture becomes an output, and at what size."""

import math
from functools import cache
from typing import NamedTuple

from prep_ops.errors import Drop
from prep_ops.imaging.settings import Box, DecodeSettings, ResizeSettings

# The Ming aspect-ratio buckets at base size 512, as (height, width), up to the square; the rest mirror them.
_WIDE_SHAPES = (
    (256, 1024), (256, 992), (256, 960), (256, 928), (288, 896), (288, 864), (288, 832), (320, 800), (320, 768),
    (352, 736), (352, 704), (352, 672), (384, 672), (384, 640), (416, 608), (416, 576), (448, 576), (448, 544),
    (480, 544), (480, 512), (512, 512),
)  # fmt: skip
# The published table has no tall twin of 352 x 672, and is keyed by ratios rounded to two places.
_SHAPES = sorted(
    (round(height / width, 2), height, width)
    for height, width in {*_WIDE_SHAPES, *(each[::-1] for each in _WIDE_SHAPES)} - {(672, 352)}
)
# Keeps one sliver of a picture from asking for an output of gigabytes.
_MAX_KEPT_RATIO = 16


class Placement(NamedTuple):
    region: tuple[float, float, float, float]  # Left, top, width and height in the picture.
    size: tuple[int, int]  # What the region is resized to.
    canvas: tuple[int, int]  # The output; larger than `size` only when padding.


@cache
def _shapes_in_steps(size: int, step: int) -> list[tuple[int, int]]:
    """For each shorter side, the longest other one that fits the area. None is over four times as long as wide."""
    wide = ((size * size // short // step * step, short) for short in range(step, size + 1, step))
    return sorted({each for shape in wide if shape[0] <= 4 * shape[1] for each in (shape, shape[::-1])}, reverse=True)


def nearest_shape(width: int, height: int, base: int, step: int | None = None) -> tuple[int, int]:
    """The width and height for `shape: bucket`. A tie goes to the wider shape."""
    if step:
        square = base // step * step
        shapes = [*_shapes_in_steps(base, step), (square, square)]
        return min(shapes, key=lambda each: abs(math.log(each[0] * height / (each[1] * width))))
    _, shape_height, shape_width = min(_SHAPES, key=lambda each: abs(each[0] - height / width))
    return max(1, round(shape_width * base / 512)), max(1, round(shape_height * base / 512))


def place(width: int, height: int, size: int | str, settings: ResizeSettings) -> Placement:
    shape, upscale, step = settings.shape, settings.upscale, settings.step
    whole = (0.0, 0.0, float(width), float(height))
    if isinstance(size, str):
        return Placement(whole, (width, height), (width, height))
    if shape == "pad":
        return Placement(
            whole, fit_within(width, height, size if upscale else min(size, max(width, height))), (size, size)
        )
    if shape == "bucket":
        target = nearest_shape(width, height, size, step)
        if not upscale and (shrink := min(width / target[0], height / target[1])) < 1:
            unit = step or 1
            across, down = (max(unit, round(side * shrink) // unit * unit) for side in target)
            target = across, down
        return _cover(width, height, *target)
    side = size if upscale else min(size, width, height)
    if shape == "keep_ratio":
        longer = min(side * max(width, height) // min(width, height), side * _MAX_KEPT_RATIO)
        return _cover(width, height, *((side, longer) if width <= height else (longer, side)))
    return _cover(width, height, side, side)


def fit_within(width: int, height: int, side: int) -> tuple[int, int]:
    scale = side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def stored_size(width: int, height: int, settings: DecodeSettings) -> tuple[int, int]:
    """The size of the picture that shards, exports and loaders give in place of an original."""
    bounds = (settings.short_side, min(width, height)), (settings.max_side, max(width, height))
    scale = min([1, *(most / side for most, side in bounds if most)])
    return max(1, round(width * scale)), max(1, round(height * scale))


def _cover(width: int, height: int, out_width: int, out_height: int) -> Placement:
    """Resize to cover the output and crop the centre, rounding exactly as torchvision does."""
    if out_height * width > out_width * height:
        full_width, full_height = width * out_height // height, out_height
    else:
        full_width, full_height = out_width, height * out_width // width
    left, top = round((full_width - out_width) / 2), round((full_height - out_height) / 2)
    across, down = width / full_width, height / full_height
    region = (left * across, top * down, out_width * across, out_height * down)
    return Placement(region, (out_width, out_height), (out_width, out_height))


def clip(crop: Box, width: int, height: int) -> Box:
    left, top = max(crop[0], 0), max(crop[1], 0)
    right, bottom = min(crop[0] + crop[2], width), min(crop[1] + crop[3], height)
    if right <= left or bottom <= top:
        raise Drop("empty_crop", f"the box {crop} has no pixel inside the {width} x {height} image")
    return left, top, right - left, bottom - top


def parse_box(crop: str | None) -> Box | None:
    """Reads `left,top,width,height`, as tables store a crop."""
    if not crop:
        return None
    left, top, width, height = map(int, crop.split(","))
    return left, top, width, height
