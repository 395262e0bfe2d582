"""SIMD resizing of one picture to several sizes."""

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from prep_ops.imaging.geometry import Placement

_ALGORITHMS = {
    "lanczos": ResizeAlg.convolution(FilterType.lanczos3),
    "bicubic": ResizeAlg.convolution(FilterType.catmull_rom),
    "bilinear": ResizeAlg.convolution(FilterType.bilinear),
    "box": ResizeAlg.convolution(FilterType.box),
    "nearest": ResizeAlg.nearest(),
}
_PIXEL_TYPES = {1: PixelType.U8, 3: PixelType.U8x3, 4: PixelType.U8x4}


class Resampler:
    def __init__(self, array: np.ndarray, reduction: int, resample: str) -> None:
        height, width, self._channels = array.shape
        self._source = ImageData(width, height, _PIXEL_TYPES[self._channels], array.tobytes())
        self._reduction = reduction
        self._algorithm = _ALGORITHMS[resample]
        self._resizer = Resizer()

    def resize(self, placement: Placement) -> np.ndarray:
        left, top, width, height = (length / self._reduction for length in placement.region)
        # Rounding must not push the box past the edge, which the resizer refuses.
        box = CropBox(left, top, _inside(left, width, self._source.width), _inside(top, height, self._source.height))
        target = ImageData(*placement.size, _PIXEL_TYPES[self._channels])
        self._resizer.resize(self._source, target, ResizeOptions(self._algorithm, use_alpha=False, crop_box=box))
        array = np.frombuffer(target.get_buffer(), np.uint8).reshape(target.height, target.width, self._channels)
        return array if placement.canvas == placement.size else _centred_on_white(array, *placement.canvas)


def _inside(start: float, length: float, limit: int) -> float:
    return length if start + length <= limit else limit - start - 1e-9


def _centred_on_white(array: np.ndarray, width: int, height: int) -> np.ndarray:
    canvas = np.full((height, width, array.shape[2]), 255, np.uint8)
    top, left = (height - array.shape[0]) // 2, (width - array.shape[1]) // 2
    canvas[top : top + array.shape[0], left : left + array.shape[1]] = array
    return canvas
