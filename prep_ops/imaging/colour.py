"""Turning any Pillow mode into 8-bit RGB or grey."""

import io

import numpy as np
from PIL import Image

_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
# Pillow scales the samples of these PNGs to 8 bits, but not the colour key that is compared with them.
_KEY_SCALES = {"L;2": 85, "L;4": 17}
_TIFF_BITS, _TIFF_PHOTOMETRIC, _TIFF_SAMPLE_FORMAT = 258, 262, 339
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
        image, profile = _through_profile(image, profile), None
    else:
        image = _on_white(image, raw_mode)
        if profile and to_srgb and image.mode == "RGB":
            image, profile = _through_profile(image, profile), None
    describes_rgb = isinstance(profile, bytes) and profile[16:20] == b"RGB "
    image.info = {"icc_profile": profile} if describes_rgb and image.mode == "RGB" else {}
    return image


def _black_and_white(samples: np.ndarray, bits: int, is_signed: bool) -> tuple[float, float]:
    """Data that uses its type's range keeps its tone. Data within a sixteenth of it would be flat, and is stretched."""
    low, high = min(float(samples.min()), 0.0), float(samples.max())
    if samples.dtype.kind == "f":
        return low, 1 if low == 0 and high <= 1 else high
    if bits == 32 and low == 0 and high < 2**16:  # 16-bit data is often saved in 32.
        bits, is_signed = 16, False
    end = 2 ** (bits - is_signed)
    return (-end if low else 0, end - 1) if max(-low, high) >= end / 16 else (low, high)


def _scale_deep_grey(image: Image.Image) -> Image.Image:
    samples, bits, is_signed = np.asarray(image), _tiff_tag(image, _TIFF_BITS) or 16, has_signed_samples(image)
    if samples.dtype.kind != "f" and samples.itemsize * 8 == bits != 16:  # Pillow's 8 and 32 bits have one sign each.
        samples = samples.view(f"{'i' if is_signed else 'u'}{samples.itemsize}")
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = _black_and_white(samples, bits, is_signed)
    grey = np.rint((samples.astype(np.float32) - low) * (255 / ((high - low) or 1))).astype(np.uint8)
    if image.mode != "L" and _tiff_tag(image, _TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if isinstance(key := image.info.get("transparency"), int):
        grey[samples == key] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image, raw_mode: str) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    key = image.info.get("transparency")
    if isinstance(key, int) and raw_mode in _KEY_SCALES:
        image.info["transparency"] = key * _KEY_SCALES[raw_mode]
    elif isinstance(key, tuple) and ";16" in raw_mode:
        image.info["transparency"] = tuple(channel >> 8 for channel in key)
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert(mode)


def _through_profile(image: Image.Image, profile: bytes | None) -> Image.Image:
    from PIL import ImageCms

    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if converted := ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB"):
                return converted
        except (OSError, TypeError, ImageCms.PyCMSError):
            pass  # An unreadable profile leaves Pillow's plain conversion.
    return image.convert("RGB")
