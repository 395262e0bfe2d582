"""Guesses at what resized pictures take on disk."""

from prep_ops.imaging.settings import ResizeSettings
from prep_ops.store.documents import Record

_BYTES_PER_PIXEL = {"jpeg": 0.5, "webp": 0.4, "png": 1.8}


def resized_bytes(settings: ResizeSettings | None, source_bytes: float) -> float:
    """For one picture."""
    if not settings:
        return 0
    per_pixel = _BYTES_PER_PIXEL[settings.format]
    return sum(size * size * per_pixel if isinstance(size, int) else source_bytes for size in settings.sizes)


def resized_pack_bytes(settings: ResizeSettings | None, pack: Record) -> int:
    fetched = pack.counts["fetched"]
    return round(fetched * resized_bytes(settings, pack.files["pack"].size / (fetched or 1)))
