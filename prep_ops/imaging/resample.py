"""One resampling of an array: with SIMD, or with Pillow where that library has no wheel, as on Linux for ARM."""

import threading

import numpy as np
from PIL import Image

from prep_ops.compat import simd_resizer

simd = simd_resizer()
_of_thread = threading.local()  # A resizer that is used again keeps its buffers.
_SIMD_FILTERS = {"lanczos": "lanczos3", "bicubic": "catmull_rom", "bilinear": "bilinear", "box": "box"}


def resample_box(
    array: np.ndarray, box: tuple[float, float, float, float], size: tuple[int, int], resample: str
) -> np.ndarray:
    """`box` is the left, top, width and height to read. The array has one channel or four."""
    if simd is None:
        left, top, width, height = box
        edges = left, top, min(left + width, array.shape[1]), min(top + height, array.shape[0])
        return np.atleast_3d(np.array(_view(array).resize(size, Image.Resampling[resample.upper()], edges)))
    if resample == "nearest":
        algorithm = simd.ResizeAlg.nearest()
    else:
        algorithm = simd.ResizeAlg.convolution(getattr(simd.FilterType, _SIMD_FILTERS[resample]))
    target = np.empty((size[1], size[0], array.shape[2]), np.uint8)
    options = simd.ResizeOptions(algorithm, use_alpha=False, crop_box=simd.CropBox(*box))
    if not hasattr(_of_thread, "resizer"):
        _of_thread.resizer = simd.Resizer()
    _of_thread.resizer.resize_pil(_view(array), _view(target), options)
    return target


def _view(array: np.ndarray) -> Image.Image:
    """The array's own memory, which the resizer's other entry would copy. CMYK is four channels with no alpha."""
    mode = "L" if array.shape[2] == 1 else "CMYK"
    return Image.frombuffer(mode, (array.shape[1], array.shape[0]), array, "raw", mode, 0, 1)
