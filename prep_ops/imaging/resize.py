"""Resizing of one picture to several sizes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from prep_ops.imaging.geometry import Placement
from prep_ops.imaging.resample import resample_box

_LANCZOS_REACH = 3  # In output pixels.
_PIXELS_WORTH_REUSE = 10**6
_SHARP_EDGE = 40
_MOST_CLIPPED = 0.003


class _Axis(NamedTuple):
    """A row or column of pixels, measured in the whole picture's own."""

    start: float
    step: float
    pixels: int

    @property
    def end(self) -> float:
        return self.start + self.step * self.pixels

    def widened(self, reach: float, whole: "_Axis") -> "_Axis":
        room = (self.start - whole.start, whole.end - self.end)
        before, after = (max(0, min(math.ceil(reach / self.step), int(side / self.step + 1e-6))) for side in room)
        return _Axis(self.start - before * self.step, self.step, before + self.pixels + after)

    def can_give(self, other: "_Axis", whole: "_Axis") -> bool:
        """Whether it serves as well as the whole: twice as fine, and with all that the filter reads."""
        reach = _LANCZOS_REACH * other.step
        first, last = max(other.start - reach, whole.start), min(other.end + reach, whole.end)
        return other.step >= 1.95 * self.step and self.start <= first + 1e-6 and last <= self.end + 1e-6

    def span_of(self, other: "_Axis") -> tuple[float, float]:
        first, length = max(0.0, (other.start - self.start) / self.step), other.step * other.pixels / self.step
        # Rounding must not push the box past the edge, which the resizer refuses.
        return first, length if first + length <= self.pixels else self.pixels - first - 1e-9


class _Layer(NamedTuple):
    array: np.ndarray
    across: _Axis
    down: _Axis


def resize(
    array: np.ndarray, steps: tuple[float, float], placements: Sequence[Placement], resample: str
) -> list[np.ndarray]:
    """A pixel of `array` is `steps` of the picture's own, across and down. Small sizes may come from larger ones."""
    height, width, _ = array.shape
    whole = _Layer(np.ascontiguousarray(array), _Axis(0, steps[0], width), _Axis(0, steps[1], height))
    outputs = dict(_finest_first(whole, set(placements), resample))
    return [outputs[placement] for placement in placements]


def _axes(placement: Placement) -> tuple[_Axis, _Axis]:
    (left, top, width, height), (columns, rows) = placement.region, placement.size
    return _Axis(left, width / columns, columns), _Axis(top, height / rows, rows)


def _finest_first(whole: _Layer, placements: set[Placement], resample: str) -> Iterator[tuple[Placement, np.ndarray]]:
    ordered = sorted(placements, key=lambda placement: (_axes(placement)[0].step, placement))
    reach = (_LANCZOS_REACH + 1) * max(axis.step for axis in _axes(ordered[-1]))  # One more, for the crop's rounding.
    may_reuse = resample == "lanczos" and whole.across.pixels * whole.down.pixels >= _PIXELS_WORTH_REUSE
    layers: list[_Layer] = []
    for placement in ordered:
        across, down = made = _axes(placement)
        source = _coarsest_source(layers, whole, across, down)
        if is_for_reuse := may_reuse and placement != ordered[-1] and across.step > whole.across.step:
            made = across.widened(reach, source.across), down.widened(reach, source.down)
        narrowed, layer = _both_passes(source, *made, resample)
        if is_for_reuse and not any(map(_is_clipped, (narrowed.array, layer.array))):
            layers.insert(0, layer)
        left, top = (
            round((wanted.start - wider.start) / wanted.step)
            for wanted, wider in zip((across, down), made, strict=True)
        )
        array = layer.array[top : top + down.pixels, left : left + across.pixels]
        yield placement, array if placement.canvas == placement.size else _centred_on_white(array, *placement.canvas)


def _coarsest_source(layers: list[_Layer], whole: _Layer, across: _Axis, down: _Axis) -> _Layer:
    fitting = (
        each for each in layers if each.across.can_give(across, whole.across) and each.down.can_give(down, whole.down)
    )
    return next(fitting, whole)


def _both_passes(source: _Layer, across: _Axis, down: _Axis, resample: str) -> tuple[_Layer, _Layer]:
    """Rows first, as Pillow does. Each pass clips its overshoot, so on text and line art the order shows."""
    if (across, down) == (source.across, source.down):
        return source, source
    rows = _rows_read_by(source, down)
    narrowed = _one_pass(rows, across, rows.down, resample)
    return narrowed, _one_pass(narrowed, across, down, resample)


def _rows_read_by(source: _Layer, down: _Axis) -> _Layer:
    start, step, _ = source.down
    reach = _LANCZOS_REACH * max(step, down.step)
    first = max(0, int((down.start - reach - start) / step))
    array = source.array[first : math.ceil((down.end + reach - start) / step)]
    return _Layer(array, source.across, _Axis(start + first * step, step, len(array)))


def _one_pass(source: _Layer, across: _Axis, down: _Axis, resample: str) -> _Layer:
    (left, width), (top, height) = source.across.span_of(across), source.down.span_of(down)
    array = resample_box(source.array, (left, top, width, height), (across.pixels, down.pixels), resample)
    return _Layer(array, across, down)


def _is_clipped(array: np.ndarray) -> bool:
    """Whether many samples are black or white at a sharp edge. Sizes made from such an array fall below 40 dB."""
    here, right, below = array[:-1:13, :-1], array[:-1:13, 1:], array[1::13, :-1]
    darkest, brightest = np.minimum(right, below), np.maximum(right, below)
    clipped = (here == 0) & (brightest > _SHARP_EDGE) | (here == 255) & (darkest < 255 - _SHARP_EDGE)
    return np.count_nonzero(clipped) > clipped.size * _MOST_CLIPPED


def _centred_on_white(array: np.ndarray, width: int, height: int) -> np.ndarray:
    canvas = np.full((height, width, array.shape[2]), 255, np.uint8)
    top, left = (height - array.shape[0]) // 2, (width - array.shape[1]) // 2
    canvas[top : top + array.shape[0], left : left + array.shape[1]] = array
    return canvas
