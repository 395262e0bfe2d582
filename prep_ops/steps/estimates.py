"""Guesses at what pictures take on disk."""

from prep_ops.imaging.settings import DecodeSettings, ResizeSettings
from prep_ops.store.documents import Record

USUAL_IMAGE_BYTES = 100_000
_BYTES_PER_PIXEL = {"jpeg": 0.5, "webp": 0.4, "png": 1.8}  # At quality 95.
_USUAL_RATIO = 1.4
_LMDB_PADDING = 2048  # A value ends, on average, half way through a page.


def _bytes_per_pixel(format: str, quality: int) -> float:
    """The curve follows libjpeg's, on photographs."""
    return _BYTES_PER_PIXEL[format] * (1 if format == "png" else float((6.5 / (101.5 - quality)) ** 0.55))


def shrunk_bytes(settings: DecodeSettings) -> float:
    """For one picture that is large enough to be shrunk."""
    short = min(filter(None, (settings.short_side, settings.max_side and settings.max_side / _USUAL_RATIO)))
    return short**2 * _USUAL_RATIO * _bytes_per_pixel("png" if settings.reencode == "png" else "jpeg", settings.quality)


def lmdb_bytes(settings: ResizeSettings, size: int | str, source_bytes: float) -> float:
    """For one size of one picture. Closer than `resized_bytes`, by which parts are cut and which must not change."""
    if isinstance(size, str):
        return source_bytes
    pixels = size**2 * (_USUAL_RATIO if settings.shape == "keep_ratio" else 1)
    data = pixels * _bytes_per_pixel(settings.format, settings.quality)
    return data + min(data, _LMDB_PADDING)


def resized_bytes(settings: ResizeSettings | None, source_bytes: float) -> float:
    """For one picture."""
    if not settings:
        return 0
    per_pixel = _BYTES_PER_PIXEL[settings.format]
    return sum(size * size * per_pixel if isinstance(size, int) else source_bytes for size in settings.sizes)


def resized_pack_bytes(settings: ResizeSettings | None, pack: Record) -> int:
    fetched = pack.counts["fetched"]
    return round(fetched * resized_bytes(settings, pack.files["pack"].size / (fetched or 1)))
