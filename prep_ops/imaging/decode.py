"""Proving that bytes are a picture, and giving its upright pixels."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile

from prep_ops.errors import Drop, is_our_shortage
from prep_ops.imaging.colour import colour_change, has_signed_samples, in_srgb, to_eight_bit
from prep_ops.imaging.metadata import plainer_copies
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.imaging.signatures import PILLOW_FORMATS, extension_of

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TIFF_SUBFILE_TYPE, _TIFF_DNG_VERSION = 254, 50706
_CAMERA_RAW = "a camera's raw file, of which only the preview can be read; develop it first"
# libjpeg only warns of these, and fills the rest of the picture with grey.
_LOST_DATA = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
# How the decoders word a failed allocation.
_NO_MEMORY = ("out of memory", "insufficient memory", "memory allocation")


class Pixels(NamedTuple):
    array: np.ndarray  # Height x width x (1 or 4); a fourth channel is padding.
    reduction: int = 1  # The picture is this many times larger than the array.
    profile: bytes | None = None
    is_to_convert: bool = False  # From that profile to sRGB. It takes less time once a picture has been shrunk.

    def converted(self, array: np.ndarray) -> np.ndarray:
        """For this array, or one that was made from it."""
        return in_srgb(array, self.profile) if self.is_to_convert else array


@contextmanager
def _undecodable_on_error() -> Iterator[None]:
    try:
        yield
    except (Drop, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise Drop("too_many_pixels", str(error)) from None
    except Image.UnidentifiedImageError:
        raise Drop("undecodable", "the header is damaged, or is of a variant that Pillow does not read") from None
    except Exception as error:  # Decoders raise nearly anything on damaged input.
        _raise_if_our_trouble(error)
        raise Drop("undecodable", str(error) or type(error).__name__) from None


def _raise_if_our_trouble(error: Exception) -> None:
    if is_our_shortage(error) or isinstance(error, ImportError):  # Decoders are loaded on first use.
        raise error
    if any(sign in str(error).lower() for sign in _NO_MEMORY):
        raise MemoryError(str(error))


def _opened(data: bytes, extension: str) -> ImageFile.ImageFile:
    if extension != "heic":
        return Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
    from pi_heif import HeifImageFile  # Not registered with Pillow, so that nothing else comes to rely on it.

    image: ImageFile.ImageFile = HeifImageFile(io.BytesIO(data))
    return image


def _is_camera_raw(image: Any, data: bytes) -> bool:
    """Its first picture is a small preview, which is all that Pillow would give."""
    return bool(image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1) or _TIFF_DNG_VERSION in image.tag_v2 or data[8:10] == b"CR"


def _as_array(image: Image.Image) -> np.ndarray:
    """Pillow keeps RGB in four bytes, and so does the resizer."""
    if image.mode != "RGB":
        return np.atleast_3d(np.asarray(image))
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)


def open_original(data: bytes, settings: DecodeSettings) -> "Original":
    """A file that only its metadata spoils is opened without that, and gets new bytes."""
    try:
        return Original(data, settings)
    except Drop as drop:
        may_be_its_metadata = drop.reason == "undecodable" and drop.detail != _CAMERA_RAW
        for copy in plainer_copies(data, extension_of(data)) if may_be_its_metadata else ():
            with suppress(Drop):
                return Original(copy, settings, is_copy=True)
        raise


class Original:
    """An encoded image whose header has been read."""

    def __init__(self, data: bytes, settings: DecodeSettings, is_copy: bool = False) -> None:
        self._data = data
        self._settings = settings
        extension = extension_of(data)
        self.is_jpeg, self.is_lossy = extension == "jpg", extension in ("jpg", "heic")
        with _undecodable_on_error():
            self._image = image = _opened(data, extension)
            if image.width * image.height > settings.max_pixels:
                raise Drop("too_many_pixels", f"{image.width} x {image.height} is over {settings.max_pixels:,} pixels")
            if image.format == "TIFF" and _is_camera_raw(image, data):
                raise Drop("undecodable", _CAMERA_RAW)
            arguments = image.tile[0].args if image.tile else ""
            self._raw_mode = str(arguments[0] if isinstance(arguments, tuple) else arguments)
            # A PNG's EXIF may follow its pixels, and a TIFF forgets its orientation once it is loaded.
            if image.format == "PNG":
                image.load()
            self._orientation = self._read_orientation()
            # These can fail on metadata as they load, or change their size, which must show here.
            if image.format in ("TIFF", "HEIF"):
                image.load()
            self._is_plain = not is_copy and self._needs_no_change_but_of_colour()
            profile, mode = image.info.get("icc_profile"), "L" if image.mode in ("L", "1") else "RGB"
            self.will_do = self._is_plain and not (settings.to_srgb and colour_change(profile, mode))
        # Pillow reports a TIFF's upright size, and turns its pixels on loading.
        self._transpose = None if image.format == "TIFF" else _TRANSPOSES.get(self._orientation or 1)
        turned = self._transpose is not None and self._orientation in (5, 6, 7, 8)
        self.width, self.height = image.size[::-1] if turned else image.size

    def _read_orientation(self) -> int | None:
        """None means that the EXIF cannot be read, which would crash readers that apply it."""
        try:
            orientation = self._image.getexif().get(ExifTags.Base.Orientation, 1)
            return int(orientation) if orientation in _TRANSPOSES else 1
        except Exception as error:
            if is_our_shortage(error):
                raise
            return None

    def _needs_no_change_but_of_colour(self) -> bool:
        """Whether every reader will see the right picture in these very bytes, if their colours are sRGB."""
        image = self._image
        return (
            self._orientation == 1
            and image.format != "HEIF"
            and image.mode in ("RGB", "L", "P", "1")
            and not has_signed_samples(image)
            and not image.has_transparency_data
            and ";16" not in self._raw_mode
            and (self.is_jpeg or not getattr(image, "is_animated", False))
        )

    def prove(self) -> None:
        """Decode every byte, as cheaply as can be."""
        if not (self.is_jpeg and self.will_do and self._decode_jpeg("GRAY", 8) is not None):
            with _undecodable_on_error():
                self._image.load()

    def pixels(self, reduction: int = 1) -> Pixels:
        """`reduction` (1, 2, 4 or 8) allows a smaller array, where the format makes that cheaper."""
        if self.is_jpeg and (self.will_do or (self._is_plain and self._image.mode == "RGB")):
            array = self._decode_jpeg("GRAY" if self._image.mode == "L" else "RGBX", reduction)
            if array is not None:
                return Pixels(array, reduction, self._image.info.get("icc_profile"), not self.will_do)
        elif self.is_jpeg:
            self._decode_jpeg("CMYK" if self._image.mode == "CMYK" else "GRAY", 8)
        with _undecodable_on_error():
            self._image.load()
            image = to_eight_bit(self._image, self._raw_mode, self._settings.to_srgb)
            if self._transpose is not None:
                image = image.transpose(self._transpose)
            return Pixels(_as_array(image), 1, image.info.get("icc_profile"))

    def _decode_jpeg(self, colourspace: str, reduction: int) -> np.ndarray | None:
        """None means an oddity that loses no data, on which Pillow has the last word."""
        width, height = (-(-side // reduction) for side in self._image.size)
        smallest = {"min_width": width, "min_height": height} if reduction > 1 else {}
        try:
            array: np.ndarray = simplejpeg.decode_jpeg(self._data, colourspace, **smallest)
        except (ValueError, KeyError) as error:
            _raise_if_our_trouble(error)
            if any(sign in str(error).lower() for sign in _LOST_DATA):
                raise Drop("undecodable", str(error)) from None
            return None
        return array if array.shape[:2] == (height, width) else None
