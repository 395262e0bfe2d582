"""A picture's views: the whole of it, and what is left without its bars or its frame."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from prep_ops.imaging.likeness.hashing import picture_hash
from prep_ops.imaging.likeness.sketch import COARSE, FINE, TINT, Sketch
from prep_ops.imaging.resample import resample_box
from prep_ops.imaging.settings import Box, View

_SAME_TONE = 6  # Levels by which compression moves a flat area.
_THINNEST_BORDERS = 0.01  # As a share of the side.
_SMOOTH_SHARE, _ONE_TONE_SHARE = 0.6, 0.45  # Either makes a picture mostly background.
_LUMA = np.array([[0.299], [0.587], [0.114]])
_RAMP = np.linspace(-1, 1, COARSE, dtype=np.float32)


def views_of(array: np.ndarray) -> tuple[View, ...]:
    """One colour, or one gradient, has no view: there is nothing to know it by."""
    if array.shape[2] == 3:
        array = np.asarray(Image.fromarray(array).convert("RGBX"))
    array = np.ascontiguousarray(array)
    height, width, _ = array.shape
    grey, tint = _shrunk(array, (0, 0, width, height))
    is_plain = _is_mostly_background(grey)
    views = [_view(grey, tint, is_plain, is_whole=True)]
    for box, is_frame in _inner_boxes(array, grey):
        grey, tint = _shrunk(array, box)
        # Cut out and stretched, two drawn shapes would look the same wherever they stood.
        if not (is_frame and _is_mostly_background(grey)):
            views.append(_view(grey, tint, is_plain, is_whole=False))
    return tuple(filter(None, views))


def _shrunk(array: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    left, top, width, height = box
    if (height, width) != array.shape[:2]:  # The filter would reach beyond the box.
        array = np.ascontiguousarray(array[top : top + height, left : left + width])
    small = resample_box(array, (0, 0, width, height), (FINE, FINE), "bilinear")
    if small.shape[2] == 1:
        return small[..., 0], np.zeros((TINT, TINT, 2))
    image = Image.frombuffer("RGBX", (FINE, FINE), small, "raw", "RGBX", 0, 1)
    colours = _as_array(image.reduce(FINE // TINT))[..., :3]
    return _as_array(image.convert("L"))[..., 0], np.rint((colours[..., ::2] - colours @ _LUMA) / 2)


def _as_array(image: Image.Image) -> np.ndarray:
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _view(grey: np.ndarray, tint: np.ndarray, is_plain: bool, is_whole: bool) -> View | None:
    step = FINE // COARSE
    rows = grey.reshape(COARSE, step, FINE).sum(axis=1, dtype=np.uint16)
    cells = np.add.reduceat(rows, np.arange(0, FINE, step), axis=1)
    coarse = ((cells + step**2 // 2) // step**2).astype(np.float32)
    if is_plain:
        across, down = (coarse.mean(axis) @ _RAMP / (_RAMP @ _RAMP) * _RAMP for axis in (0, 1))
        if np.ptp(coarse - across - down[:, None]) <= _SAME_TONE:
            return None
    return View(picture_hash(coarse), Sketch(coarse, tint, grey if is_plain else None).to_bytes(), is_whole)


def _is_mostly_background(grey: np.ndarray) -> bool:
    some = grey[::2].astype(np.int16)
    is_smooth = (np.abs(some[:, 1:] - some[:, :-1]) <= 1) & (np.abs(some - grey[1::2]) <= 1)[:, 1:]
    if (smooth := np.count_nonzero(is_smooth) / is_smooth.size) < _ONE_TONE_SHARE / 2:
        return False
    tones = np.convolve(np.bincount(some.ravel()), np.ones(5))
    return bool(smooth >= _SMOOTH_SHARE or tones.max() >= _ONE_TONE_SHARE * some.size)


def _inner_boxes(array: np.ndarray, grey: np.ndarray) -> Iterator[tuple[Box, bool]]:
    """Each with whether it was cut on both axes."""
    edges = grey[:: FINE - 1].tobytes(), grey[:, :: FINE - 1].tobytes()
    if min(max(edge) - min(edge) for edge in edges) > 2 * _SAME_TONE:
        return
    tones = array[..., min(1, array.shape[2] - 1)]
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
