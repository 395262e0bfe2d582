"""Pictures as single files, each with a `.txt` of its captions."""

import hashlib
import io
from pathlib import Path

from PIL import Image

from prep_ops.imaging.signatures import extension_of


def write_picture(folder: Path, image: bytes) -> Path:
    """Named by its bytes, so that all the rows of a picture name one file."""
    path = folder / f"{hashlib.sha256(image).hexdigest()[:32]}.{extension_of(image)}"
    if not path.exists():
        path.write_bytes(image)
    return path


def add_caption(picture: Path, text: str | None) -> None:
    if caption := " ".join((text or "").split()):
        with picture.with_suffix(".txt").open("a", encoding="utf-8") as captions:
            captions.write("\n" * bool(captions.tell()) + caption)


def for_kohya(image: bytes) -> bytes:
    """It passes over other formats without a word."""
    if extension_of(image) in ("jpg", "png", "webp", "bmp"):
        return image
    Image.open(io.BytesIO(image)).convert("RGB").save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()
