"""Guesses at what pictures take on disk, and at how many fit one part."""

from collections.abc import Iterable
from typing import TypeVar

from prep_ops.imaging.settings import DecodeSettings, ResizeSettings

PART_BYTES = 2 * 10**9
USUAL_IMAGE_BYTES = 100_000
_BYTES_PER_PIXEL = {"jpeg": 0.5, "webp": 0.4, "png": 1.8}  # At quality 95.
_USUAL_RATIO = 1.4

Thing = TypeVar("Thing")


def _bytes_per_pixel(format: str, quality: int) -> float:
    """The curve follows libjpeg's, on photographs."""
    return _BYTES_PER_PIXEL[format] * (1 if format == "png" else float((6.5 / (101.5 - quality)) ** 0.55))


def shrunk_bytes(settings: DecodeSettings) -> float:
    """For one picture that is large enough to be shrunk."""
    short = min(filter(None, (settings.short_side, settings.max_side and settings.max_side / _USUAL_RATIO)))
    return short**2 * _USUAL_RATIO * _bytes_per_pixel("png" if settings.reencode == "png" else "jpeg", settings.quality)


def size_bytes(settings: ResizeSettings, size: int | str, source_bytes: float) -> float:
    """For one size of one picture. Closer than `resized_bytes`, by which parts are cut."""
    if isinstance(size, str):
        return source_bytes
    pixels = size**2 * (_USUAL_RATIO if settings.shape == "keep_ratio" else 1)
    return pixels * _bytes_per_pixel(settings.format, settings.quality)


def resized_bytes(settings: ResizeSettings | None, source_bytes: float) -> float:
    """For one picture."""
    if not settings:
        return 0
    per_pixel = _BYTES_PER_PIXEL[settings.format]
    return sum(size * size * per_pixel if isinstance(size, int) else source_bytes for size in settings.sizes)


def in_groups(small: Iterable[tuple[float, Thing]]) -> list[list[Thing]]:
    """Each comes with the share of one part that it fills, and each group fits one part."""
    groups: list[list[Thing]] = []
    room = -1.0
    for fill, thing in small:
        if fill > room:
            groups.append([])
            room = 1
        groups[-1].append(thing)
        room -= fill
    return groups
