import io
import math
import random

import numpy as np
from PIL import Image


def drawn(seed, size=(40, 30)):
    """A smooth RGB picture that no other seed gives."""
    colours = random.Random(seed).randbytes(4 * 3 * 3)
    return Image.frombytes("RGB", (4, 3), colours).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="jpeg", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def jpeg(seed, size=(40, 30)):
    return encoded(drawn(seed, size), quality=92)


def png(seed, size=(40, 30)):
    return encoded(drawn(seed, size), "png")


def pixels(image):
    if isinstance(image, bytes):
        image = Image.open(io.BytesIO(image))
    return np.asarray(image.convert("RGB") if isinstance(image, Image.Image) else image).astype(float)


def psnr(first, second):
    first, second = pixels(first), pixels(second)
    assert first.shape == second.shape
    error = ((first - second) ** 2).mean()
    return 10 * math.log10(255**2 / error) if error else math.inf


def resized_by_pillow(image, size):
    """Shorter side to the size, then the centre, with torchvision's rounding."""
    width, height = image.size
    full = (size, int(size * height / width)) if width <= height else (int(size * width / height), size)
    left, top = round((full[0] - size) / 2), round((full[1] - size) / 2)
    return image.convert("RGB").resize(full, Image.Resampling.LANCZOS).crop((left, top, left + size, top + size))


def turned(seed):
    """A JPEG that its EXIF turns, so that the store keeps other bytes in its place."""
    exif = Image.Exif()
    exif[274] = 6
    return encoded(drawn(seed), quality=92, exif=exif)


def scene(seed, size=(240, 180)):
    """Detail at every scale, as in a photograph."""
    chance, total = np.random.default_rng(seed), np.zeros((size[1], size[0], 3))
    for cells, weight in ((3, 45), (7, 30), (15, 20), (31, 12), (63, 8)):
        noise = chance.normal(size=(cells, cells, 1)) + chance.normal(size=(cells, cells, 3)) / 3
        bands = (Image.fromarray(np.float32(noise[..., at])).resize(size, Image.Resampling.BICUBIC) for at in range(3))
        total += weight * np.dstack(list(map(np.asarray, bands)))
    return Image.fromarray(np.uint8(np.clip(120 + total, 0, 255)))
