"""A picture's views: the whole of it, and what is left without its bars or its frame.

Only the thumbnails are made beside each decode. The rest is many small steps, which cost far less for a whole batch.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from prep_ops.concurrency import batched
from prep_ops.imaging.likeness.hashing import picture_hashes
from prep_ops.imaging.likeness.sketch import COARSE, FINE, TINT, Sketch
from prep_ops.imaging.resample import resample_box
from prep_ops.imaging.settings import Box, View

_SAME_TONE = 6  # Levels by which compression moves a flat area.
_THINNEST_BORDERS = 0.01  # As a share of the side.
_SMOOTH_SHARE, _ONE_TONE_SHARE = 0.6, 0.45  # Either makes a picture mostly background.
_LUMA = np.array([[0.299], [0.587], [0.114]])
_RAMP = np.linspace(-1, 1, COARSE, dtype=np.float32)
_PICTURES_AT_ONCE = 16  # Their thumbnails stay in the processor's cache.


class Thumbnail(NamedTuple):
    pixels: np.ndarray  # FINE x FINE x (1 or 4).
    is_framed: bool = False  # It was cut out on both axes.


def thumbnails_of(array: np.ndarray) -> tuple[Thumbnail, ...]:
    """The whole picture's comes first."""
    if array.shape[2] == 3:
        array = np.asarray(Image.fromarray(array).convert("RGBX"))
    array = np.ascontiguousarray(array)
    whole = _shrunk(array, (0, 0, array.shape[1], array.shape[0]))
    inner = (Thumbnail(_shrunk(array, box), is_framed) for box, is_framed in _inner_boxes(array, whole))
    return Thumbnail(whole), *inner


def views_of(array: np.ndarray) -> tuple[View, ...]:
    return next(views_of_each([thumbnails_of(array)]))


def views_of_each(pictures: Sequence[Sequence[Thumbnail]]) -> Iterator[tuple[View, ...]]:
    """One colour, or one gradient, has no view: there is nothing to know it by."""
    for some in batched(pictures, _PICTURES_AT_ONCE):
        greys, tints = _greys_and_tints([thumbnail.pixels for thumbnails in some for thumbnail in thumbnails])
        coarse, are_plain = _coarse(greys), _are_mostly_background(greys)
        hashes, whole = picture_hashes(coarse), 0
        for thumbnails in some:
            is_plain = are_plain[whole]
            yield tuple(
                View(hashes[at], Sketch(coarse[at], tints[at], greys[at] if is_plain else None).to_bytes(), at == whole)
                for at, thumbnail in enumerate(thumbnails, whole)
                # Cut out and stretched, two drawn shapes would look the same wherever they stood.
                if not (thumbnail.is_framed and are_plain[at]) and not (is_plain and _is_a_gradient(coarse[at]))
            )
            whole += len(thumbnails)


def _shrunk(array: np.ndarray, box: Box) -> np.ndarray:
    left, top, width, height = box
    if (height, width) != array.shape[:2]:  # The filter would reach beyond the box.
        array = np.ascontiguousarray(array[top : top + height, left : left + width])
    return resample_box(array, (0, 0, width, height), (FINE, FINE), "bilinear")


def _greys_and_tints(thumbnails: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    stacked = np.concatenate([each if each.shape[2] == 4 else each.repeat(4, axis=2) for each in thumbnails])
    image = Image.frombuffer("RGBX", (FINE, len(stacked)), stacked, "raw", "RGBX", 0, 1)
    colours = np.asarray(image.reduce(FINE // TINT)).reshape(-1, TINT, TINT, 4)[..., :3]
    return np.asarray(image.convert("L")).reshape(-1, FINE, FINE), np.rint((colours[..., ::2] - colours @ _LUMA) / 2)


def _coarse(greys: np.ndarray) -> np.ndarray:
    step = FINE // COARSE
    rows = greys.reshape(-1, COARSE, step, FINE).sum(axis=2, dtype=np.uint16)
    cells = sum((rows[..., at::step] for at in range(1, step)), rows[..., ::step])
    return np.asarray((cells + step**2 // 2) // step**2, np.float32)


def _is_a_gradient(coarse: np.ndarray) -> bool:
    across, down = (coarse.mean(axis) @ _RAMP / (_RAMP @ _RAMP) * _RAMP for axis in (0, 1))
    return bool(np.ptp(coarse - across - down[:, None]) <= _SAME_TONE)


def _are_mostly_background(greys: np.ndarray) -> list[bool]:
    rows = greys[:, ::2].astype(np.int16)
    are_smooth = (np.abs(rows[..., 1:] - rows[..., :-1]) <= 1) & (np.abs(rows - greys[:, 1::2]) <= 1)[..., 1:]
    shares = (np.count_nonzero(each) / each.size for each in are_smooth)
    return [
        smooth >= _SMOOTH_SHARE or (smooth >= _ONE_TONE_SHARE / 2 and _is_mostly_one_tone(tones))
        for smooth, tones in zip(shares, rows, strict=True)
    ]


def _is_mostly_one_tone(tones: np.ndarray) -> bool:
    return bool(np.convolve(np.bincount(tones.ravel()), np.ones(5)).max() >= _ONE_TONE_SHARE * tones.size)


def _inner_boxes(array: np.ndarray, thumbnail: np.ndarray) -> Iterator[tuple[Box, bool]]:
    """Each with whether it was cut on both axes."""
    green = min(1, array.shape[2] - 1)
    edges = thumbnail[:: FINE - 1, :, green].tobytes(), thumbnail[:, :: FINE - 1, green].tobytes()
    if min(max(edge) - min(edge) for edge in edges) > 2 * _SAME_TONE:
        return
    tones = array[..., green]
    height, width = tones.shape
    (top, bottom), (left, right) = _borders(tones), _borders(tones.T)
    if top + bottom >= height or left + right >= width or not (top or left):
        return
    yield (left, top, width - left - right, height - top - bottom), bool(top and left)
    # Bars are equally wide. Where one seems wider, the picture's own edge has their colour.
    if not (top and left) and abs(top - bottom) / height + abs(left - right) / width > _THINNEST_BORDERS:
        left, top = min(left, right), min(top, bottom)
        yield (left, top, width - 2 * left, height - 2 * top), False


def _borders(tones: np.ndarray) -> tuple[int, int]:
    """The first and the last rows that have one and the same tone."""
    sample = tones[:, :: max(1, tones.shape[1] // FINE)].astype(np.int16)
    away = np.abs(sample - int(np.median(sample[0])))
    # Compression leaves ripples beside an edge, so a few stray pixels do not end a border.
    is_content = (away.mean(axis=1) > _SAME_TONE / 2) | (away.max(axis=1) > 8 * _SAME_TONE)
    if not is_content.any():
        return len(tones), 0
    first, last = int(is_content.argmax()), int(is_content[::-1].argmax())
    return (first, last) if min(first, last) >= max(1, len(tones) * _THINNEST_BORDERS / 2) else (0, 0)
