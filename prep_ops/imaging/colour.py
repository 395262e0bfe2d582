"""Turning any Pillow mode into 8-bit RGB or grey."""

import io

import numpy as np
from PIL import Image

_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
# Pillow scales the samples of these PNGs to 8 bits, but not the colour key that is compared with them.
_KEY_SCALES = {"L;2": 85, "L;4": 17}


def to_eight_bit(image: Image.Image, raw_mode: str, to_srgb: bool) -> Image.Image:
    """An opaque RGB or grey picture. Its `info` holds only a colour profile that still applies."""
    profile = image.info.get("icc_profile")
    if image.mode in _DEEP_MODES:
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


def _scale_deep_grey(image: Image.Image) -> Image.Image:
    """Full-range 16-bit and 0..1 floats keep their tone. Low-range data would be black, so it is stretched."""
    samples = np.nan_to_num(np.asarray(image).astype(np.float32), posinf=0, neginf=0)
    low, high = min(float(samples.min()), 0.0), float(samples.max())
    if image.mode == "F" and low == 0 and high <= 1:
        high = 1
    elif image.mode != "F" and low == 0 and 4096 <= high <= 65535:
        high = 65535
    grey = np.rint((samples - low) * (255 / ((high - low) or 1))).astype(np.uint8)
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
