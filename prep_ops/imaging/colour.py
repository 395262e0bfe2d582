"""Turning any Pillow mode into 8-bit RGB or grey."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from prep_ops.errors import Drop

if TYPE_CHECKING:
    from PIL import ImageCms

_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
# Pillow scales the samples of these PNGs to 8 bits, but not the colour key that is compared with them.
_KEY_SCALES = {"L;2": 85, "L;4": 17}
_TIFF_BITS, _TIFF_PHOTOMETRIC, _TIFF_SAMPLE_FORMAT = 258, 262, 339
_NEARLY_WHITE = 235
_SIGNED, _WHITE_IS_ZERO = 2, 0


def _tiff_tag(image: Image.Image, tag: int) -> int | None:
    value = getattr(image, "tag_v2", {}).get(tag)
    return value[0] if isinstance(value, tuple) else value


def has_signed_samples(image: Image.Image) -> bool:
    return _tiff_tag(image, _TIFF_SAMPLE_FORMAT) == _SIGNED


def to_eight_bit(image: Image.Image, raw_mode: str, to_srgb: bool) -> Image.Image:
    """An opaque RGB or grey picture. Its `info` holds only a colour profile that still applies."""
    profile = image.info.get("icc_profile")
    if image.mode in _DEEP_MODES or has_signed_samples(image):
        image, profile = _scale_deep_grey(image), None
    elif image.mode in ("CMYK", "LAB"):
        transform, profile = _to_srgb(profile, image.mode) if isinstance(profile, bytes) else None, None
        image = transform.apply(image) if transform else image.convert("RGB")
    else:
        image = _opaque(image, raw_mode)
        if to_srgb:
            transform, profile = colour_change(profile, image.mode), None
            image = transform.apply(image).convert(image.mode) if transform else image
    describes_rgb = isinstance(profile, bytes) and profile[16:20] == b"RGB "
    image.info = {"icc_profile": profile} if describes_rgb and image.mode == "RGB" else {}
    return image


@lru_cache(32)
def _to_srgb(profile: bytes, mode: str) -> "ImageCms.ImageCmsTransform | None":
    """None for a profile that cannot be read, which viewers pass over too."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, mode if mode == "RGBX" else "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None


@lru_cache(32)
def _differs_from_srgb(profile: bytes, mode: str) -> bool:
    """Most profiles are one of the many spellings of sRGB."""
    if not (transform := _to_srgb(profile, mode)):
        return False
    colours = np.uint8(np.stack(np.meshgrid(*[np.linspace(0, 255, 9)] * 3), axis=-1)).reshape(27, 27, 3)
    before = Image.fromarray(colours).convert(mode)
    return bool(np.abs(np.asarray(transform.apply(before), int) - np.asarray(before.convert("RGB"))).mean() > 1)


def colour_change(profile: object, mode: str) -> "ImageCms.ImageCmsTransform | None":
    """What brings an RGB or grey picture to sRGB, unless it is there already."""
    return _to_srgb(profile, mode) if isinstance(profile, bytes) and _differs_from_srgb(profile, mode) else None


def in_srgb(array: np.ndarray, profile: Any) -> np.ndarray:
    """Converts an RGBX array from that profile to sRGB."""
    if transform := _to_srgb(profile, "RGBX"):
        array = array.copy()
        transform.apply_in_place(Image.frombuffer("RGBX", array.shape[1::-1], array, "raw", "RGBX", 0, 1))
    return array


def _black_and_white(samples: np.ndarray, bits: int, is_signed: bool) -> tuple[float, float]:
    """The few darkest and lightest samples have no say, since sensors have hot and dead pixels."""
    strays = max(4, samples.size // 10_000) * (samples.size >= 100)
    ends = strays, samples.size - 1 - strays
    low, high = map(float, np.partition(samples.ravel(), ends)[list(ends)])
    if samples.dtype.kind == "f":
        return min(low, 0), 1 if low >= 0 and high <= 1 else high
    if bits == 32 and low >= 0 and high < 2**16:  # 16-bit data is often saved in 32.
        bits, is_signed = 16, False
    end = 2 ** (bits - is_signed)
    return -_reach(-min(low, 0), end), min(_reach(high, end), end - 1)


def _reach(used: float, end: int) -> float:
    """Data that uses an eighth of its type's range keeps its tone. Data within a sixteenth is stretched.

    The change between them is gradual, so that two frames on either side of a bound still look alike.
    """
    return float(np.interp(used, (end / 16, end / 8), (end / 16, end))) if used > end / 16 else used


def _scale_deep_grey(image: Image.Image) -> Image.Image:
    samples, bits, is_signed = np.asarray(image), _tiff_tag(image, _TIFF_BITS) or 16, has_signed_samples(image)
    if samples.dtype.kind != "f" and samples.itemsize * 8 == bits != 16:  # Pillow's 8 and 32 bits have one sign each.
        samples = samples.view(f"{'i' if is_signed else 'u'}{samples.itemsize}")
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = _black_and_white(samples, bits, is_signed)
    grey = np.rint((samples.astype(np.float32) - low) * (255 / ((high - low) or 1))).clip(0, 255).astype(np.uint8)
    if image.mode != "L" and _tiff_tag(image, _TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if isinstance(key := image.info.get("transparency"), int):
        grey[samples == key] = 255
    return Image.fromarray(grey)


def _opaque(image: Image.Image, raw_mode: str) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    key = image.info.get("transparency")
    if isinstance(key, int) and raw_mode in _KEY_SCALES:
        image.info["transparency"] = key * _KEY_SCALES[raw_mode]
    elif isinstance(key, tuple) and ";16" in raw_mode:
        image.info["transparency"] = tuple(channel >> 8 for channel in key)
    image = image.convert("RGBA")
    if image.getchannel("A").getextrema() == (0, 0):
        raise Drop("placeholder", "it is wholly transparent")
    ground = Image.new("RGBA", image.size, "grey" if _is_lost_on_white(image) else "white")
    return Image.alpha_composite(ground, image).convert(mode)


def _is_lost_on_white(image: Image.Image) -> bool:
    """Whether much of a drawing is white, and has no darker outline to show where it ends."""
    pixels = np.asarray(image)
    is_drawn = pixels[..., 3] > pixels[..., 3].max() // 2
    around = np.pad(is_drawn, 1, constant_values=True)
    outline = is_drawn & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    if not outline.any():
        return False
    is_white = np.asarray(image.convert("L")) >= _NEARLY_WHITE
    return bool(is_white[outline].mean() >= 1 / 3 and is_white[is_drawn].mean() >= 1 / 4)
