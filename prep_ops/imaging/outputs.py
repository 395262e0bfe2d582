"""What can be made of a decoded picture. `settings.py` names these functions, and `columns/kinds.py` stores them."""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image

from prep_ops.imaging.encode import encode
from prep_ops.imaging.likeness.hashing import hash_words
from prep_ops.imaging.likeness.views import thumbnails_of, views_of_each
from prep_ops.imaging.metadata import other_hashes
from prep_ops.imaging.pipeline import Picture
from prep_ops.imaging.settings import ResizeSettings, Value

_LOOK_BYTES = 16


def image(picture: Picture, _: object) -> Value:
    """Its size; and the bytes that readers get, where the file will not do."""
    data, (stored_width, stored_height) = picture.new_bytes, picture.stored_size
    facts = {"width": picture.width, "height": picture.height}
    facts |= {"stored_width": stored_width, "stored_height": stored_height}
    return Value(facts | {"sha256": data and hashlib.sha256(data).digest()}, data)


def resized(picture: Picture, settings: ResizeSettings) -> Value:
    array = picture.sizes[settings.sizes[0]]
    if array.shape[2] == 1 and not settings.keep_grey:
        array = np.repeat(array, 3, axis=2)
    return Value(data=encode(array, settings.format, settings.quality))


def thumbnails(picture: Picture, _: object) -> Value:
    return Value(thumbnails_of(picture.pixels_for_views()))


def views(batch: list[Value]) -> Iterator[Value]:
    """The bytes are the views' sketches, end to end."""
    for some in views_of_each([each.value for each in batch]):
        starts = itertools.accumulate((len(view.sketch) for view in some), initial=0)
        lines = [
            {
                "is_whole": view.is_whole,
                "look": hashlib.sha256(view.sketch).digest()[:_LOOK_BYTES],
                "start": start,
                "length": len(view.sketch),
                **view.detail._asdict(),
                **hash_words(view.hash),
            }
            for view, start in zip(some, starts, strict=False)
        ]
        yield Value(lines, b"".join(view.sketch for view in some))


def digests(picture: Picture, _: object) -> Value:
    return Value([each for data in (picture.file, picture.new_bytes) if data for each in other_hashes(data)])


def file_hashes(picture: Picture, _: object) -> Value:
    return Value({name: hashlib.new(name, picture.file, usedforsecurity=False).digest() for name in ("md5", "sha1")})


def pillow(picture: Picture, _: object) -> Value:
    """In RGB, and with all the pixels that the store has, so that a signal depends on nothing but the picture."""
    pixels = picture.pixels()
    height, width, channels = pixels.shape
    mode = {1: "L", 3: "RGB", 4: "RGBX"}[channels]
    image = Image.frombuffer(mode, (width, height), np.ascontiguousarray(pixels), "raw", mode, 0, 1).convert("RGB")
    image.info.update(is_lossy=picture.is_lossy, icc_profile=picture.profile(1))
    return Value(image)
